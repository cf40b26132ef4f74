"""Warnings for a run that cannot learn, or that has not: odd scales, endless episodes, no gain."""

import logging
import math
from statistics import fmean, variance

from tensordict import TensorDictBase
from torch import Tensor

from rlkit.collectors import Feed
from rlkit.collectors.episodes import EpisodeLog
from rlkit.envs import PopulationEnv
from rlkit.envs.measure import measure_of
from rlkit.envs.normalizer import RunningMoments
from rlkit.envs.sources import EnvSource
from rlkit.envs.variation import variation_of
from rlkit.trainers.hook_host import HookHost, Host

log = logging.getLogger(__name__)

# Networks start with inputs and outputs near 1, and learn slowly or not at all this far from it.
TINY, HUGE = 2e-3, 500.0
SCALE_FRAMES = 1000
# An env with no known time limit counts as endless if no episode has ended after this many steps,
# or after the smaller number once a fifth of the budget is spent.
ENDLESS_STEPS, ENDLESS_STEPS_LATE = 2000, 100
FEWEST_EPISODES = 8
CLEAR_GAIN = 2.0


class Scales:
    """The sizes of one env's observations and rewards, as networks and losses get them."""

    def __init__(self, env: PopulationEnv) -> None:
        self._env = env
        self._largest_input = self._largest_pixel = 0.0
        self._largest_reward = self._reward_sum = self.rewards = 0.0

    def take_inputs(self, observation: Tensor | TensorDictBase | None) -> None:
        if observation is None:
            return
        normalizer, layout = self._env.normalizer, self._env.observations
        if any(normalizer.is_number) and not normalizer.normalize:
            numbers = normalizer.flatten(observation)[..., normalizer.is_number]
            self._largest_input = max(self._largest_input, float(numbers.abs().max()))
        for field, values in zip(layout.fields, layout.values(observation), strict=True):
            if field.is_image and values.is_floating_point():
                self._largest_pixel = max(self._largest_pixel, float(values.abs().max()))

    def take_rewards(self, reward: Tensor) -> None:
        sizes = reward.abs().nan_to_num(0)
        self._largest_reward = max(self._largest_reward, float(sizes.max()))
        self._reward_sum += float(sizes.sum())
        self.rewards += int(sizes.count_nonzero())

    def warn_of_inputs(self) -> None:
        for what, largest, advice in [
            ("observation", self._largest_input, "set --normalize-observations"),
            ("pixel", self._largest_pixel, "images are not normalised, so scale them in the env"),
        ]:
            # A few large entries, such as a robot's contact forces, are usual.
            if 0 < largest < TINY or largest > 10 * HUGE:
                log.warning(
                    f"The largest {what} of {self._env.name} so far is {largest:.2g}. "
                    f"Networks learn badly from inputs so far from 1: {advice}."
                )

    def warn_of_rewards(self) -> None:
        if not self.rewards:
            return
        env, typical = self._env, self._reward_sum / self.rewards
        if self._largest_reward < TINY or typical > HUGE:
            better = 10.0 ** round(math.log10(env.reward_scale / typical))
            log.warning(
                f"The rewards that are learned from on {env.name} have been about {typical:.2g}. "
                f"Values are learned badly so far from 1: if that is their usual size, set "
                f"--reward-scale {better:g}."
            )


class ScaleCheck:
    """Looks at the first batches as the loss will see them, and warns of an extreme scale."""

    def __init__(self) -> None:
        self._frames = 0
        # Those still to be judged, by the path of their group in a batch.
        self._scales: dict[tuple[str, ...], Scales] | None = None

    def __call__(self, trainer: HookHost, batch: TensorDictBase) -> None:
        if self._scales is None:
            self._scales = {path: Scales(env) for path, env in _learning_envs(trainer).items()}
        if not self._scales:
            return
        is_first_look = self._frames < SCALE_FRAMES
        self._frames += batch.numel()
        # No setting changes the size of normalised rewards, though a rare one is large.
        is_normalized = _normalizes_rewards(trainer)
        for path, scales in list(self._scales.items()):
            if (reward := batch.get(("next", *path, "reward"), None)) is None:
                del self._scales[path]
                continue
            if is_first_look:
                scales.take_inputs(batch.get((*path, "observation"), None))
            if not is_normalized:
                scales.take_rewards(reward)
            if self._frames >= SCALE_FRAMES:
                if is_first_look:
                    scales.warn_of_inputs()
                # Sparse rewards may take much longer to show.
                if scales.rewards or is_normalized:
                    self._scales.pop(path).warn_of_rewards()


def _learning_envs(trainer: HookHost) -> dict[tuple[str, ...], PopulationEnv]:
    """The trainer's env, or the sides of its game unless each has a trainer of its own."""
    env = getattr(trainer.collector, "env", None)
    if isinstance(env, PopulationEnv):
        return {(): env}
    sides = {} if hasattr(trainer, "learners") else getattr(env, "sides", {})
    return {(name,): side for name, side in sides.items()}


def _normalizes_rewards(trainer: HookHost) -> bool:
    ops = [handle.op for handle in trainer.stages["batch_process"].handles]
    return any(isinstance(getattr(op, "moments", None), RunningMoments) for op in ops)


def _played_episodes(trainer: Host) -> EpisodeLog | None:
    """None where batches come from data, or from a collector of the user's own."""
    episodes = getattr(trainer.collector, "episodes", None)
    is_played = isinstance(episodes, EpisodeLog) and not isinstance(trainer.collector, Feed)
    return episodes if is_played else None


def notice_endless_episodes(trainer: Host) -> bool:
    """Have members rated by reward per step if no episode ends. True when that begins."""
    collector, episodes = trainer.collector, _played_episodes(trainer)
    if episodes is None or episodes.rates_steps or episodes.has_episodes:
        return False
    steps = collector.member_frames // collector.env.envs_per_member
    enough = ENDLESS_STEPS_LATE if trainer.progress >= 0.2 else ENDLESS_STEPS
    source = getattr(collector.env, "source", None)
    will_end = isinstance(source, EnvSource) and source.has_time_limit
    episodes.rates_steps = steps >= enough and not will_end
    return episodes.rates_steps


def warn_of_endless_episodes(trainer: Host) -> None:
    collector = trainer.collector
    steps = collector.member_frames // collector.env.envs_per_member
    meanwhile = "reward per step stands for the return in logs and ratings"
    if key := measure_of(collector).key:
        meanwhile = f"there is no {key} to go by"
    log.warning(
        f"No episode of {collector.env.name} has ended in {steps:,} steps. Until one does, "
        f"{meanwhile}. If its episodes should end, give the env a time limit."
    )


def warn_of_no_gain(trainer: HookHost) -> None:
    """Compare the best member's last training episodes with the first ones of its line."""
    if (episodes := _played_episodes(trainer)) is None:
        return
    variation = variation_of(trainer.collector)
    if variation.attributes or (variation.tuned and not episodes.measure.key):
        return  # The first episodes and the last may be of different tasks.
    first, last = episodes.first_and_last(trainer.population.best().index)
    if len(first) < FEWEST_EPISODES:
        return
    error = math.sqrt((variance(first) + variance(last)) / len(first))
    if fmean(last) - fmean(first) <= CLEAR_GAIN * error:
        measure = episodes.measure
        began, ends = (measure.value(fmean(scores)) for scores in (first, last))
        verb = f"had {measure.key} at" if measure.key else "returned"
        log.warning(
            f"The run ends no better than it began, within noise: the first {len(first)} training "
            f"episodes {verb} {began:.4g} on average, and the last {ends:.4g}. "
            "Check the reward and what the agent observes, or give it more frames."
        )
