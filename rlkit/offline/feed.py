"""A stand-in for the collector, which trains from recorded steps."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterator
from statistics import fmean
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import nn

from rlkit.collectors import Evaluator, Feed
from rlkit.data import ReplayBuffer
from rlkit.data.batches import Fields, from_fields
from rlkit.envs import PopulationEnv
from rlkit.envs.sources import EnvSource
from rlkit.errors import UsageError
from rlkit.modules.policy import NetworkPolicy
from rlkit.modules.view import PREVIOUS
from rlkit.offline.data import Broken, Data
from rlkit.offline.transitions import Transitions
from rlkit.population.ranges import COUNT
from rlkit.trainers import Trainer
from rlkit.trainers.scale_check import Scales

log = logging.getLogger(__name__)

UPDATES_PER_BATCH = 16
MENDED = {
    "clipped": "{:,} actions lie outside the action space, and are clipped to it",
    "unended": "{:,} episodes end with neither flag set, and count as truncated",
    "unmasked": "{:,} steps have no action mask, so all actions count as legal there",
}


class DataFeed(Feed):
    """Holds one copy of the data for all members, which checkpoints leave out.

    Updates sample from `buffer`, and each sampled transition counts as a frame. The batches that it
    yields hold no data, and only advance that count. With a `reward_size`, sampled rewards are
    scaled to that root mean square, and the env's `reward_scale` says by what in all.

    Attributes:
        fingerprint: Of the transitions as they were read.
        figures: The data's steps and, where it holds whole episodes, their number and mean return.
    """

    policy: NetworkPolicy

    def __init__(
        self,
        data: Data,
        policy: NetworkPolicy,
        buffer: ReplayBuffer,
        *,
        batch_size: int,
        reward_size: float | None = None,
        uses_rewards: bool = True,
    ) -> None:
        COUNT.check("batch_size", batch_size)
        population = policy.population
        super().__init__(population, policy, frames_per_batch=batch_size * UPDATES_PER_BATCH)
        self.env, self.buffer, self.batch_size = policy.env, buffer, batch_size
        self.episodes.measure = self.env.measure
        self._samples: Iterator[TensorDictBase] = iter(())
        buffer.attach(population)
        looks_across = buffer.sequence_length or policy.encoder.previous.size
        if not data.is_ordered and (looks_across or buffer.sums_rewards):
            raise UsageError(
                f"The buffer in {data.name} does not record which step follows which, as n_steps, "
                "recurrent, previous_action and previous_reward need. Only a run with memory or "
                "n-step returns does."
            )
        self._reward_size, self._reward_factor = reward_size, 1.0
        self._uses_rewards = uses_rewards
        self._load(data)

    @property
    def has_env(self) -> bool:
        return isinstance(self.env.source, EnvSource)

    @torch.no_grad()
    def _load(self, data: Data) -> None:
        env, digest, returns = self.env, hashlib.sha256(), []
        convert, scales = Transitions(env.source.layouts, data.is_ordered), Scales(env)
        squares = 0.0
        for steps in data.read():
            try:
                fields = convert(steps)
            except Broken as error:
                raise UsageError(f"{data.name}, {steps.name}: {error}.") from None
            for values in fields.values():
                digest.update(values.numpy().data)
            if steps.is_whole:
                returns.append(float(fields["next", "reward"].double().sum()))
            batch = self._as_learned(fields)
            self.buffer.extend(batch)
            # With a member dimension of 1, which stands for all.
            seen = batch.unsqueeze(0).get("observation")
            env.normalizer.observe(seen)
            scales.take_inputs(seen)
            scales.take_rewards(reward := batch.get(("next", "reward")))
            squares += float(reward.cpu().double().square().sum())
        env.normalizer.refresh(seen)
        scales.warn_of_inputs()
        if self._reward_size is not None and squares:
            self._reward_factor = self._reward_size * (len(self.buffer) / squares) ** 0.5
            env.reward_scale *= self._reward_factor
        elif self._uses_rewards:
            scales.warn_of_rewards()
        _warn_of_mending(data.name, convert.mended)
        self.fingerprint = digest.hexdigest()
        self.figures: dict[str, Any] = {"data_steps": len(self.buffer)}
        if returns:
            self.figures |= {"data_episodes": len(returns), "data_mean_return": fmean(returns)}

    def _as_learned(self, fields: Fields) -> TensorDict:
        fields = {path: values.to(self.population.device) for path, values in fields.items()}
        reward, previous = fields["next", "reward"], self.policy.encoder.previous
        if previous.size:
            after = fields["next", PREVIOUS] = previous(fields["action",], reward[:, 0])
            fields[PREVIOUS,] = torch.cat([torch.zeros_like(after[:1]), after[:-1]])
        learned = self.env.learned_reward(reward.cpu().numpy())
        fields["next", "reward"] = torch.from_numpy(learned).to(reward)
        return from_fields(fields, (len(reward),))

    def next_batch(self, size: int) -> TensorDictBase:
        return TensorDict({}, (self.population.size, size))

    def trainer(self, loss: nn.Module, optimizer: Any, *, total_frames: int) -> Trainer:
        trainer = Trainer(
            collector=self,  # type: ignore[arg-type]
            loss_module=loss,
            optimizer=optimizer,
            total_frames=total_frames,
        )
        trainer.register_op("pre_epoch", self._plan, trainer=trainer)
        trainer.register_op("process_optim_batch", self._sample)
        return trainer

    def _plan(self, batch: TensorDictBase, trainer: Trainer) -> None:
        updates = -(-batch.shape[1] // self.batch_size)
        trainer.epoch_steps = trainer.epoch_steps * updates
        self._samples = self.buffer.samples(self.batch_size, updates)

    def _sample(self, batch: TensorDictBase) -> TensorDictBase:
        sample = next(self._samples, None)
        # A later op may have raised the number of steps.
        sample = self.buffer.sample(self.batch_size) if sample is None else sample
        if self._reward_factor != 1:
            sample.get(("next", "reward")).mul_(self._reward_factor)
        return sample

    def evaluator(self, env: PopulationEnv | None = None, **options: Any) -> Evaluator:
        if env is None and not self.has_env:
            raise UsageError(f"{self.env.name} comes with no env to play episodes in. Set env.")
        return Evaluator(self.policy, env, **options)


def _warn_of_mending(name: str, mended: Counter[str]) -> None:
    for kind, text in MENDED.items():
        if mended[kind]:
            log.warning(f"In {name}, {text.format(mended[kind])}.")
