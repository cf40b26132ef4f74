"""Records a Minari dataset from a run's policy."""

import os
import re
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from tqdm import tqdm

from rlkit.collectors.play import MAX_EPISODE_STEPS
from rlkit.envs.env import open_pool
from rlkit.envs.masks import mask_parts
from rlkit.envs.observations import ACTION_MASK
from rlkit.envs.pixels import Preprocessing
from rlkit.envs.sources import EnvSource, Layouts
from rlkit.envs.spaces import assemble, leaves
from rlkit.errors import RunError, UsageError
from rlkit.offline.behaviour import Level, Played, levels_of, record_episode
from rlkit.offline.locations import minari_root
from rlkit.offline.minari_data import OWN_ENV, OWN_VERSION, VERSION, require_minari
from rlkit.population.ranges import COUNT, WHOLE
from rlkit.runs.files import staged
from rlkit.runs.manifest import describe_env
from rlkit.runs.playback import check_fit, env_of_run
from rlkit.runs.policy import load_policy
from rlkit.runs.saved import SavedPolicy
from rlkit.user_code import no_code_from_runs

EPISODES = 100
DATASET_ID = re.compile(r"([-\w]{2,}/)*[-\w]+-v\d+")


def collect(
    directory: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    episodes: int | None = None,
    frames: int | None = None,
    seed: int = 0,
    noise: float | Sequence[float] = 0.0,
    epsilon: float | Sequence[float] = 0.0,
    env: Any = None,
    dataset_id: str | None = None,
    policy: str | int = "latest",
    progress: bool = False,
) -> dict[str, Any]:
    """Record a run's policy as a new Minari dataset.

    Args:
        directory: The run's.
        out: A folder that is not there yet, or empty. By default `dataset` in the run's, or with a
            `dataset_id`, that id's among Minari's local datasets.
        episodes: How many, 100 by default. The levels take turns.
        frames: In place of `episodes`: steps in all, in equal shares for the levels.
        seed: Episode `i` has the seed `seed + i`.
        noise: The deviation of Gaussian noise on continuous actions, in half the Box's size.
        epsilon: The chance of a random legal action. Either may be several levels, for a mixed set.
        env: Where to play, if not in the run's own env.
        dataset_id: Such as `cartpole/mixed-v0`; by default the folder's name.
        policy: Which of the run's, as `load_policy` takes it.
        progress: Show a progress bar.

    Returns:
        The `dataset`'s path, its `id`, `env` and `seed`, and its `episodes`, `frames` and
        `mean_return`. The last three are also in `levels`, for each level of noise.
    """
    if episodes is not None and frames is not None:
        raise UsageError("Set episodes or frames, not both.")
    total = next(each for each in (frames, episodes, EPISODES) if each is not None)
    COUNT.check("episodes" if frames is None else "frames", total)
    WHOLE.check("seed", seed)
    minari, saved = require_minari(), load_policy(directory, policy)
    if type(saved) is not SavedPolicy:
        raise UsageError(f"The run in {directory} is not one agent's in an env, as a dataset is.")
    folder, dataset_id = _destination(Path(directory), out, dataset_id)
    levels = levels_of(noise, epsilon, saved.module.actions.layout)
    if total < len(levels):
        raise UsageError(f"{len(levels)} levels need at least as many episodes or frames.")
    with no_code_from_runs(directory):
        options = env_of_run(directory, env)
        options.pop("info_totals", None)  # Their wrapper would be named in the dataset's spec.
        source = EnvSource(**options)
        check_fit(saved.module, source)
    shares = [len(range(index, total, len(levels))) for index in range(len(levels))]
    played: list[list[tuple[int, float]]] = [[] for _ in levels]
    unit = "episode" if frames is None else "frame"
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with (
            staged(folder, f"-{os.getpid()}") as draft,
            closing(open_pool(source, 1)) as pool,
            tqdm(total=total, unit=unit, leave=False, disable=None if progress else True) as bar,
        ):
            storage, count = _new_storage(minari, draft, source, dataset_id), 0
            while any(shares):
                for index in np.flatnonzero(shares).tolist():
                    limit = min(shares[index], MAX_EPISODE_STEPS) if frames else MAX_EPISODE_STEPS
                    episode = record_episode(saved.module, pool, levels[index], seed + count, limit)
                    _store(storage, count, episode, levels[index], source.layouts)
                    played[index].append((len(episode.rewards), float(episode.rewards.sum())))
                    bar.update(spent := len(episode.rewards) if frames else 1)
                    shares[index], count = shares[index] - spent, count + 1
    except OSError as error:
        raise RunError(f"{folder} could not be written: {error.strerror or error}.") from error
    by_level = [level._asdict() | _figures(own) for level, own in zip(levels, played, strict=True)]
    figures = _figures([episode for own in played for episode in own])
    about = {"dataset": str(folder), "id": dataset_id, "env": source.name, "seed": seed}
    return {**about, **figures, "levels": by_level}


def _figures(episodes: list[tuple[int, float]]) -> dict[str, Any]:
    lengths, returns = zip(*episodes, strict=True)
    return {"episodes": len(episodes), "frames": sum(lengths), "mean_return": fmean(returns)}


def _destination(run: Path, out: Any, dataset_id: str | None) -> tuple[Path, str]:
    if dataset_id is not None and not DATASET_ID.fullmatch(dataset_id):
        raise UsageError(f"A Minari id looks like cartpole/mixed-v0, not like {dataset_id!r}.")
    usual = run / "dataset" if dataset_id is None else minari_root() / dataset_id
    folder = Path(usual if out is None else out).expanduser().resolve()
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise UsageError(f"{folder} is there already, and is never overwritten. Choose another.")
    if folder == Path.cwd():
        raise UsageError("A dataset needs a folder of its own, not the working directory.")
    if not (above := next(each for each in folder.parents if each.exists())).is_dir():
        raise UsageError(f"{folder} cannot be made: {above} is a file.")
    name = re.sub(r"[^-\w]+", "-", folder.name)
    return folder, dataset_id or (name if DATASET_ID.fullmatch(name) else f"{name}-v0")


def _new_storage(minari: Any, folder: Path, source: EnvSource, dataset_id: str) -> Any:
    """Create an empty dataset in `folder`. `create_dataset_from_buffers` cannot choose a folder."""
    from minari.dataset.minari_storage import MinariStorage

    folder.mkdir()
    observations, actions = source.layouts
    # JPEG would change the pixels that the policy saw.
    storage = MinariStorage.new(
        folder / "data", observations.space, actions.space, jpeg_encoding=False
    )
    about = {"dataset_id": dataset_id, "minari_version": minari.__version__}
    about |= {
        "algorithm_name": "rlkit collect",
        OWN_ENV: describe_env(source),
        OWN_VERSION: VERSION,
    }
    options = source.describe()
    # Minari could not put rlkit's wrappers back on the env that it recovers.
    is_changed = not options or any(map(options.get, ("drop_fields", "wrappers", "is_factory")))
    if options and vars(Preprocessing()).items() <= options.items() and not is_changed:
        with closing(source.make()) as probe, suppress(TypeError, ValueError):
            if probe.spec is not None:
                about["env_spec"] = probe.spec.to_json()
    storage.update_metadata(about)
    return storage


def _store(storage: Any, number: int, episode: Played, level: Level, layouts: Layouts) -> None:
    from minari.data_collector import EpisodeBuffer

    observations, actions = layouts
    entries = observations.entries(episode.observations)
    values = entries["observation"]
    values = list(values.values()) if isinstance(values, dict) else [values]
    fields = {field.path: own for field, own in zip(observations.fields, values, strict=True)}
    columns = [
        fields.get(path, np.zeros((len(episode.observations), *leaf.shape))).astype(leaf.dtype)  # type: ignore[misc]
        for path, leaf in leaves(observations.space)
    ]
    seen, infos = assemble(observations.space, iter(columns).__next__), {}
    if observations.holds_mask:
        start = 0
        for part in mask_parts(seen[ACTION_MASK], actions.space):
            # A part without time is one that the observation leaves out.
            size = part[0].size if part.ndim > 1 else len(part)
            if part.ndim > 1:
                part[:] = entries[ACTION_MASK][:, start : start + size].reshape(part.shape)
            start += size
    elif observations.mask_size:
        infos[ACTION_MASK] = entries[ACTION_MASK].astype(np.int8)
    taken = assemble(actions.space, iter(actions.columns(episode.actions)).__next__)
    stored = episode._asdict() | {"observations": seen, "actions": taken, "infos": infos}
    storage.update_episodes([EpisodeBuffer(id=number, **stored)])
    storage.update_episode_metadata([level._asdict()], [number])
