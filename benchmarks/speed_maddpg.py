"""Frames per second of four MADDPG teams on the speaker-listener game: one thread, warmed up.

    python benchmarks/speed_maddpg.py
    python benchmarks/speed_maddpg.py --compare --agilerl-python VENV/bin/python

Each member has 8 envs, and makes an update of 64 samples per 8 of its frames from a shared buffer.
AgileRL is timed with its own vector env, whose 8 processes may use every core, and with the same
envs in its one process. Its venv needs mpe2. The last line on stdout is JSON.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peers import agilerl_networks

MEMBERS, ENVS, BATCH_SIZE, FRAMES_PER_UPDATE = 4, 8, 64, 8
WARM_UP, FRAMES = 256, 1024
"""Per member. Learning starts within the warm-up."""


def time_rlkit(frames: int) -> float:
    """The recipe's trainer with its usual hooks, evolution among them."""
    from torchrl.record.loggers import CSVLogger

    from rlkit.recipes import RECIPES, build_trainer
    from rlkit.runs.history import History
    from rlkit.trainers import Log, ProgressBar

    config = RECIPES["maddpg"](
        env="mpe2:simple_speaker_listener_v4",
        frames=max(RECIPES["maddpg"].frames, 2 * MEMBERS * (WARM_UP + frames)),
        population=MEMBERS,
        final_population=MEMBERS,
        envs_per_member=ENVS,
        split_batch=False,
        depth=2,
        width=64,
        activation="relu",
        batch_size=BATCH_SIZE,
        init_random_frames=BATCH_SIZE,
        # The recipe counts all the frames that enter the shared buffer.
        updates_per_frame=1 / (FRAMES_PER_UPDATE * MEMBERS),
    )
    trainer = build_trainer(config)
    marks: list[tuple[float, int, int]] = []

    def watch() -> None:
        if trainer.collected_frames >= WARM_UP * MEMBERS:
            marks.append((time.perf_counter(), trainer.collected_frames, trainer.gradient_steps))
            if trainer.collected_frames - marks[0][1] >= frames * MEMBERS:
                trainer.request_stop()

    with tempfile.TemporaryDirectory() as directory:
        for hook in Log(CSVLogger("speed", directory)), ProgressBar(), History():
            hook.register(trainer)
        trainer.register_op("post_batch", watch)
        trainer.train()
    trainer.close()
    seconds, taken, updates = np.subtract(marks[-1], marks[0]).tolist()
    assert updates * FRAMES_PER_UPDATE == taken, "The work differs from the peer's."
    return taken / seconds


def _in_one_process(make: Any) -> Any:
    """AgileRL's in-process wrapper holds one env, so this joins several of them."""
    from agilerl.vector import PzDummyVecEnv

    def joined(results: Any) -> Any:
        *columns, infos = zip(*results, strict=True)
        arrays = [
            {key: np.concatenate([r[key] for r in rows]) for key in rows[0]} for rows in columns
        ]
        return *arrays, infos[0]

    class Serial(PzDummyVecEnv):
        def __init__(self) -> None:
            super().__init__(make())
            self.num_envs, self.parts = ENVS, [PzDummyVecEnv(make()) for _ in range(ENVS)]

        def reset(self, *args: Any, **kwargs: Any) -> Any:
            return joined([part.reset() for part in self.parts])

        def step(self, actions: Any) -> Any:
            own = [{agent: a[i : i + 1] for agent, a in actions.items()} for i in range(ENVS)]
            return joined([part.step(a) for part, a in zip(self.parts, own, strict=True)])

    return Serial()


def time_agilerl(frames: int, serial: bool) -> float:
    """Its training loop, timed over one generation with no selection and a one-step evaluation."""
    from agilerl.algorithms import MADDPG
    from agilerl.components import ReplayBuffer
    from agilerl.training.train_multi_agent_off_policy import train_multi_agent_off_policy
    from agilerl.utils.utils import make_multi_agent_vect_envs
    from mpe2.simple_speaker_listener_v4 import parallel_env

    game = parallel_env()
    agents = game.possible_agents
    spaces = [[space(a) for a in agents] for space in (game.observation_space, game.action_space)]
    work = {"batch_size": BATCH_SIZE, "learn_step": FRAMES_PER_UPDATE, "vect_noise_dim": ENVS}
    memory, seconds = ReplayBuffer(100_000), 0.0
    for budget in WARM_UP, frames:
        # The loop closes its env, and counts an agent's steps from its first.
        env = (
            _in_one_process(parallel_env)
            if serial
            else make_multi_agent_vect_envs(parallel_env, ENVS)
        )
        teams = [
            MADDPG(*spaces, agents, index=index, net_config=agilerl_networks(), **work)
            for index in range(MEMBERS)
        ]
        env.reset()
        steps = {"max_steps": budget, "evo_steps": budget, "eval_steps": 1, "verbose": False}
        start = time.perf_counter()
        train_multi_agent_off_policy(env, "speaker_listener", "MADDPG", teams, memory, **steps)
        seconds = time.perf_counter() - start
    return frames * MEMBERS / seconds


def compare(args: argparse.Namespace) -> dict[str, Any]:
    entrants = {"rlkit": [sys.executable, __file__]}
    entrants |= {peer: [args.agilerl_python, __file__, "--peer", peer] for peer in args.peers}
    rates: dict[str, list[float]] = {name: [] for name in entrants}
    for _ in range(args.repeats):
        for name, command in entrants.items():
            flags = ["--frames", str(args.frames)]
            done = subprocess.run([*command, *flags], capture_output=True, text=True, check=False)
            if done.returncode:
                sys.exit(f"{name} failed:\n{done.stderr}")
            rates[name].append(json.loads(done.stdout.splitlines()[-1])["frames_per_second"])
    medians = {name: statistics.median(each) for name, each in rates.items()}
    fastest = max(medians[peer] for peer in args.peers)
    for name, rate in medians.items():
        print(f"{name:30} {rate:>10,.1f} frames/s {rate / fastest:6.2f}x the fastest peer")
    return {"frames_per_second": medians, "runs": rates}


def main() -> None:
    peers = ["agilerl", "agilerl-serial"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--frames", type=int, default=FRAMES, help="timed frames per member")
    parser.add_argument("--peer", choices=peers, help="time this peer in place of rlkit")
    parser.add_argument("--compare", action="store_true")
    parser.add_argument("--peers", nargs="+", choices=peers, default=peers)
    parser.add_argument("--agilerl-python")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--save", type=Path, help="also write the result to this file")
    args = parser.parse_args()
    if args.compare and not args.agilerl_python:
        parser.error("--compare needs --agilerl-python")
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    if args.compare:
        result = compare(args)
    elif args.peer:
        rate = time_agilerl(args.frames, serial=args.peer == "agilerl-serial")
        result = {"peer": args.peer, "frames_per_second": round(rate, 2)}
    else:
        result = {"frames_per_second": round(time_rlkit(args.frames), 2)}
    line = json.dumps({"workload": "maddpg", "population": MEMBERS, **result})
    if args.save:
        args.save.write_text(line + "\n")
    print(line)


if __name__ == "__main__":
    main()
