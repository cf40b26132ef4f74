"""The learning marks of one agent in an env."""

import sys
from contextlib import closing

from mark import ROOT, Mark, mean_return, task
from records import EPISODES, SCORING_SEED

from rlkit.trainers import StopOnReturn, Trainer


def with_cnn_mutations(trainer: Trainer) -> dict[str, float]:
    members = [
        each for record in trainer.modules["evolution"].history for each in record["members"]
    ]
    mutations = sum("cnn" in member["mutations"] for member in members)
    return {"cnn_mutations": mutations, **mean_return(trainer)}


def with_first_goal(trainer: Trainer) -> dict[str, float]:
    return {"first_goal_frame": trainer.modules["curve"].first_gain, **mean_return(trainer)}


def success_rate(trainer: Trainer) -> dict[str, float]:
    with closing(trainer.collector.evaluator(envs_per_member=25)) as evaluator:
        evaluator(EPISODES, seed=SCORING_SEED)
    key = "is_success" if "is_success" in evaluator.info else "success"
    return {"result": float(evaluator.info[key].mean())}


def frames_to_the_target(trainer: Trainer) -> dict[str, float]:
    """The whole budget, if the target was not reached."""
    reached_at = trainer.modules[StopOnReturn.name].reached_at
    return {"result": reached_at or trainer.total_frames, "reached": reached_at is not None}


MAZE = task("PointMaze_UMaze-v3", 60_000, maximize="success", stop_return=0.9, stop_episodes=100)
sys.path.append(str(ROOT / "examples" / "dqn"))
BITS = "bit_flip:BitFlip"
CARTPOLE, BLIND = "CartPole-v1", "rlkit/CartPoleNoVelocity-v0"
EFFICIENT = "examples/sac/sample_efficient.toml"
MINIGRID = "examples/ppo/minigrid_curiosity.toml"

MARKS = {
    "dqn-cartpole": Mark("dqn", task(CARTPOLE, 100_000), 475),
    "ppo-cartpole": Mark("ppo", task(CARTPOLE, 100_000), 475),
    "rainbow-cartpole": Mark("rainbow", task(CARTPOLE, 100_000), 475),
    "a2c-cartpole": Mark("a2c", task(CARTPOLE, 500_000, vectorize=True), 475),
    "pg-cartpole": Mark("pg", task(CARTPOLE, 1_000_000, vectorize=True), 475),
    "dqn-mountaincar": Mark("dqn", task("MountainCar-v0", 150_000), -120),
    "ppo-lunarlander": Mark("ppo", task("LunarLander-v3", 1_000_000), 200),
    "ppo-lunarlander-population": Mark(
        "ppo", task("LunarLander-v3", 3_000_000, population=8, default_members=0), 200
    ),
    "sac-pendulum": Mark("sac", task("Pendulum-v1", 20_000), -200),
    "sac-cartpole": Mark("sac", task(CARTPOLE, 60_000), 475),
    "sac-lunarlander": Mark("sac", task("LunarLander-v3", 300_000), 200),
    "dqn-bits-her": Mark("dqn", task(BITS, 100_000, her=True), 0.9, measure=success_rate),
    "dqn-bits-no-her": Mark("dqn", task(BITS, 100_000), at_most=0.1, measure=success_rate),
    "sac-maze-her-frames": Mark("sac", MAZE | {"her": True}, measure=frames_to_the_target),
    "sac-maze-no-her-frames": Mark("sac", MAZE, measure=frames_to_the_target),
    "td3-pendulum": Mark("td3", task("Pendulum-v1", 20_000), -200),
    "ddpg-pendulum": Mark("ddpg", task("Pendulum-v1", 20_000), -200),
    "redq-pendulum": Mark("redq", task("Pendulum-v1", 6_000), -200),
    # These four are 100,000 simulator steps.
    "redq-swingup": Mark("examples/redq/cartpole_swingup.toml", {}, 750),
    "sac-walker": Mark("examples/sac/walker_walk.toml", {}, 700),
    "sac-efficient-cheetah-run": Mark(EFFICIENT, {}, 700),
    "sac-efficient-walker-run": Mark(EFFICIENT, {"env": "dm_control/walker-run"}),
    "ppo-halfcheetah": Mark("examples/ppo/half_cheetah.toml", {}, 2_000),
    "ppo-memory-100k": Mark("ppo", task(BLIND, 100_000, recurrent=True), 450),
    "ppo-no-memory": Mark("ppo", task(BLIND, 500_000), at_most=100),
    # The goal pays at least 0.1 and nothing else pays, so this takes reaching it every time.
    "ppo-curiosity": Mark(MINIGRID, {}, 0.09, measure=with_first_goal),
    "ppo-no-curiosity": Mark(MINIGRID, {"curiosity": False}, measure=with_first_goal),
    "dqn-catch-population": Mark("examples/dqn/catch.toml", {}, 0.9, measure=with_cnn_mutations),
}
