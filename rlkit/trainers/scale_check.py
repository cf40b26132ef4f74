"""Warns of observations or rewards that are too large or too small to learn from."""

import logging
import math

from tensordict import TensorDictBase
from torch import Tensor

from rlkit.envs import PopulationEnv
from rlkit.trainers.hook_host import HookHost

log = logging.getLogger(__name__)

# Networks start with inputs and outputs near 1, and learn slowly or not at all this far from it.
TINY, HUGE = 2e-3, 500.0
SCALE_FRAMES = 1000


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
    return any(hasattr(getattr(op, "__self__", op), "scales_rewards_of") for op in ops)
