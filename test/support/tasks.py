"""A small task and small settings for every recipe."""

import math

from gymnasium.spaces import Box, Discrete

from rlkit.population import Integer, LogUniform
from rlkit.recipes import RECIPES

# Each recipe takes those that it has, and otherwise keeps its own search space.
SMALL = {
    "frames": 640,
    "population": 4,
    "final_population": 3,
    "generations": 5,
    "selection": "truncation",
    "selection_margin": 0.0,
    "width": Integer(4, 12, default=8),
    "envs_per_member": 2,
    "frames_per_batch": 16,
    "batch_size": 8,
    "num_epochs": 2,
    "init_random_frames": 32,
    "updates_per_frame": 0.05,
    "eval_episodes": 2,
    "workers": 0,
}


def env(name, **settings):
    return lambda folder: {"env": name, **settings}


def recorded_steps(folder):
    from support.offline import dataset

    data = dataset(folder / "set", observations=Box(-math.inf, math.inf, (4,)), actions=Discrete(3))
    rated_in = {"env": "probe_envs:ProbeDrifting-v0", "env_kwargs": {"size": 4}}
    return {"data": data, "frames": 3000, "batch_size": 4, **rated_in}


def table(folder):
    path = folder / "table.csv"
    path.write_text("x,y,kind\n" + "".join(f"{i},{i % 5},{'abc'[i % 3]}\n" for i in range(30)))
    return {"data": path, "label": "kind"}


def text(**settings):
    def make(folder):
        from support.llm import rows, save_model, write_rows

        # Answers that depend on the prompt, so that the members do not all tie.
        firsts = [(row, row["prompt"][0]) for row in rows()]
        copying = [row | {"wanted": w, "chosen": w, "rejected": AFTER[w]} for row, w in firsts]
        model, data = save_model(folder / "model"), write_rows(folder / "rows.jsonl", copying)
        sizes = {"frames": 320, "fitness_episodes": 5, "lr": LogUniform(1e-3, 0.3)}
        return {"model": model, "data": data, **sizes, **settings}

    return make


DISCRETE, CONTINUOUS = env("probe_envs:ProbeDrifting-v0"), env("probe_envs:ProbeDriftingBox-v0")
GAME = env("mpe2:simple_speaker_listener_v4", env_kwargs={"max_cycles": 4})
USERS = {"topics": 4, "candidates": 3, "slate_size": 2, "time_budget": 8}
AFTER = dict(zip("abcd", "bcda", strict=True))
ANSWERS = {"max_new_tokens": 3, "prompts_per_batch": 5, "group_size": 2}
TASKS = {
    **dict.fromkeys(["dqn", "rainbow", "apex", "a2c", "pg", "impala"], DISCRETE),
    **dict.fromkeys(["ppo", "appo", "ddpg", "td3", "sac", "redq"], CONTINUOUS),
    **dict.fromkeys(["ippo", "mappo", "maddpg", "matd3"], GAME),
    **dict.fromkeys(["neural-ucb", "neural-ts"], table),
    **dict.fromkeys(["cql", "iql"], recorded_steps),
    # So wide that its members, which all imitate the same three steps, do not tie.
    "bc": lambda folder: recorded_steps(folder) | {"lr": LogUniform(1e-5, 1.0)},
    "slateq": env("rlkit/InterestEvolution-v0", env_kwargs=USERS),
    "grpo": text(reward_function="support.llm:count_wanted", **ANSWERS),
    "dpo": text(pairs_per_batch=10),
}


def small_settings(name, folder, **changes):
    """The recipe's settings. Any data goes into `folder`. It takes the `changes` that it has."""
    wanted = SMALL | TASKS[name](folder) | changes
    return {key: wanted[key] for key in wanted.keys() & RECIPES[name].settings()}
