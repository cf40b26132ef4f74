"""Batches of sampled answers for GRPO, and of preference pairs for DPO."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from rlkit.collectors import Feed
from rlkit.errors import UsageError
from rlkit.llm.data import Example, Split
from rlkit.llm.lora import Adapters
from rlkit.llm.losses import centred_rewards, group_advantages, wins
from rlkit.llm.passes import PAD, generate, log_probs_in_passes, padded
from rlkit.llm.reward import Answer, Reward
from rlkit.modules.specs import Weights
from rlkit.population import RowStreams
from rlkit.population.ranges import COUNT, POSITIVE, Limits

GROUP = Limits(2, integer=True)


class TextFeed(Feed):
    """Takes each member through the training examples, in an order of its own for every pass.

    Attributes:
        measure: The entry of `score` on which members are compared.
    """

    measure: ClassVar[str]

    def __init__(self, adapters: Adapters, data: Split, *, frames_per_batch: int) -> None:
        super().__init__(adapters.population, adapters, frames_per_batch=frames_per_batch)
        self.adapters, self.base, self.data = adapters, adapters.base, data
        adapters.digests |= data.digests
        self._taken = 0
        self._orders: dict[int, tuple[int, np.ndarray]] = {}

    def score(self, examples: list[Example], adapter: Weights | None) -> dict[str, np.ndarray]:
        """Evaluate an adapter, or the base model, on each example. It draws no random numbers."""
        raise NotImplementedError

    def _take(self, count: int) -> list[list[Example]]:
        places = range(self._taken, self._taken + count)
        self._taken += count
        return [[self._at(slot, place) for place in places] for slot in self.population.ids]

    def _at(self, slot: int, place: int) -> Example:
        epoch, index = divmod(place, len(self.data.train))
        if slot not in self._orders or self._orders[slot][0] != epoch:
            rng = self.population.new_rng(f"order/{slot}/{epoch}")
            self._orders[slot] = epoch, rng.permutation(len(self.data.train))
        return self.data.train[self._orders[slot][1][index]]

    def _prompts(self, examples: list[Example]) -> Tensor:
        return padded([example.prompt for example in examples], "left", self.base.device)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"taken": self._taken, "digests": self.adapters.digests}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if changed := changed_since(self, state["digests"]):
            raise UsageError(
                f"Since the run began, {changed} changed. Restore that, or start a new run."
            )
        super().load_state_dict(state)
        self._taken = state["taken"]


def changed_since(feed: TextFeed, digests: Mapping[str, str]) -> str:
    """Names the model and the data files that differ from `digests`; empty if none does."""
    names = {"model": feed.base.name, "data": feed.data.train[0].row.path}
    if feed.data.held_out:
        names["held-out data"] = feed.data.held_out[0].row.path
    changed = [name for name, now in feed.adapters.digests.items() if digests.get(name) != now]
    return " and ".join(f"the {name} {names[name]}" for name in changed)


class PromptFeed(TextFeed):
    """Has each member answer prompts several times, and rewards the answers. A frame is an answer.

    Args:
        adapters: The members.
        data: From `read_prompts` and `split_examples`.
        reward_function: `reward(completion, FIELD, ...)`, or its name as `module:function`. One
            that takes `completions` gets lists and returns a list, as in TRL.
        prompts_per_batch: How many prompts each member answers in a batch.
        group_size: Answers per prompt, which are compared with each other.
        max_new_tokens: The longest answer, its end token included.
        temperature: The sampling temperature. Give `GRPOLoss` the same.
        scale_rewards: Divide each group's advantages by its rewards' spread, as the paper does.
            Their unit then does not matter, but the KL term weakens as the answers grow alike.
    """

    measure = "reward"

    def __init__(
        self,
        adapters: Adapters,
        data: Split,
        reward_function: str | Callable[..., Any],
        *,
        prompts_per_batch: int = 4,
        group_size: int = 8,
        max_new_tokens: int = 64,
        temperature: float = 1.0,
        scale_rewards: bool = True,
    ) -> None:
        COUNT.check("prompts_per_batch", prompts_per_batch)
        GROUP.check("group_size", group_size)
        COUNT.check("max_new_tokens", max_new_tokens)
        POSITIVE.check("temperature", temperature)
        super().__init__(adapters, data, frames_per_batch=prompts_per_batch * group_size)
        self.group_size, self.max_new_tokens = group_size, max_new_tokens
        self.reward, self.temperature = Reward(reward_function), temperature
        self.reward.check(*(each.row for each in data.train + data.rating + data.held_out))
        self._streams = RowStreams(self.population, "sampling", inherited=False)
        self.scale_rewards, self._is_scale_free = scale_rewards, True

    @torch.no_grad()
    def next_batch(self, size: int) -> TensorDictBase:
        """About `size` answers of each member with their rewards, as `[member, prompt, answer]`."""
        count, length = -(-size // self.group_size), self.max_new_tokens
        shape = (self.population.size, count, self.group_size)
        taken, noise = self._take(count), self._streams.uniform(count, self.group_size, length)
        prompts = self._prompts([example for own in taken for example in own])
        prompts = prompts.unflatten(0, shape[:2])
        drawn = [
            generate(self.base, self.adapters.of(m), prompts[m], length, noise[m], self.temperature)
            for m in range(len(taken))
        ]
        rewards = np.stack(list(map(self._rewards, taken, drawn)))
        self._record_groups(rewards)
        answers, exact = torch.stack(drawn), torch.from_numpy(rewards)[..., None]
        ended = torch.isin(answers, answers.new_tensor(self.base.chat.stops)).any(-1, keepdim=True)
        fields = {
            "prompt": prompts[:, :, None].expand(*shape, -1),
            "answer": answers,
            "advantage": self._advantages(exact[..., 0])[..., None],
            "next": {"reward": exact.float(), "truncated": ~ended},
        }
        return TensorDict(fields, shape, device=self.base.device)

    def _advantages(self, rewards: Tensor) -> Tensor:
        if self.scale_rewards:
            return group_advantages(rewards, self._is_scale_free)
        return centred_rewards(rewards)

    def _record_groups(self, rewards: np.ndarray) -> None:
        """Record each group's mean reward, unless all its answers were skipped."""
        counts = (~np.isnan(rewards)).sum(-1)[:, None]
        means = np.nansum(rewards, -1)[:, None] / np.maximum(counts, 1)
        self.episodes.record(means, counts > 0, counts > 0, self.member_frames)
        self.population.scores = self.episodes.recent_means()

    def _rewards(self, examples: list[Example], answers: Tensor) -> np.ndarray:
        drawn = [
            Answer(example.row, self.base.chat.text(tokens), [t for t in tokens if t != PAD])
            for example, group in zip(examples, answers.tolist(), strict=True)
            for tokens in group
        ]
        return np.array(self.reward.of(drawn)).reshape(len(examples), -1)

    def score(self, examples: list[Example], adapter: Weights | None) -> dict[str, np.ndarray]:
        """The `reward` of the greedy answers, as a masked array if any was skipped."""
        longest, rewards = max(len(example.prompt) for example in examples), []
        step = min(max(self.base.tokens_per_pass // longest, 1), self.frames_per_batch)
        for start in range(0, len(examples), step):
            part = examples[start : start + step]
            answers = generate(self.base, adapter, self._prompts(part), self.max_new_tokens)
            rewards.append(self._rewards(part, answers)[:, 0])
        if (skipped := np.isnan(values := np.concatenate(rewards))).all():
            raise UsageError(
                f"The reward {self.reward.name} returned None for all {len(values):,} answers that "
                "a model is rated on. Give a bad answer a number, such as 0."
            )
        return {"reward": np.ma.masked_invalid(values) if skipped.any() else values}

    def metrics(self, batch: TensorDictBase) -> dict[str, Tensor]:
        """An op for `pre_steps_log`.

        It logs the mean reward and answer length, the share of answers that were cut off, and the
        share of groups whose rewards are all equal.
        """
        figures = {
            "reward": batch["next", "reward"],
            "answer_tokens": (batch["answer"] >= 0).sum(-1),
            "truncated": batch["next", "truncated"],
            "equal_groups": (batch["advantage"] == 0).all(2),
        }
        return {name: value.flatten(1).float().nanmean(1) for name, value in figures.items()}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | ({"scale_free": True} if self._is_scale_free else {})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        # A run that was stored without the flag goes on with the advantages that it began with.
        self._is_scale_free = state.get("scale_free", False)


class PairFeed(TextFeed):
    """Preference pairs. A frame is a pair, and `answer` holds its chosen and its rejected side.

    Args:
        adapters: The members.
        data: From `read_pairs` and `split_examples`.
        pairs_per_batch: How many pairs each member gets in a batch.
    """

    measure = "accuracy"

    def __init__(self, adapters: Adapters, data: Split, *, pairs_per_batch: int = 16) -> None:
        super().__init__(adapters, data, frames_per_batch=pairs_per_batch)
        self._references: dict[tuple[str, ...], Tensor] = {}

    def next_batch(self, size: int) -> TensorDictBase:
        """Each member's next `size` pairs, as `[member, pair]`."""
        examples = [example for own in self._take(size) for example in own]
        fields = {"prompt": self._prompts(examples), "answer": self._answers(examples)}
        shape = (self.population.size, size)
        return TensorDict({k: v.unflatten(0, shape) for k, v in fields.items()}, shape)

    def _answers(self, examples: list[Example]) -> Tensor:
        sides = [answer for example in examples for answer in example.answers]
        return padded(sides, "right", self.base.device).unflatten(0, (-1, 2))

    def score(self, examples: list[Example], adapter: Weights | None) -> dict[str, np.ndarray]:
        """For each pair, whether the adapter prefers the chosen answer.

        `accuracy` compares the answers' log-probabilities relative to the base model's, as DPO
        does. `likelihood_accuracy` compares the log-probabilities themselves.
        """
        tokens = self._prompts(examples), self._answers(examples)
        key = tuple(str(example.row) for example in examples)
        if key not in self._references:
            self._references[key] = log_probs_in_passes(self.base, None, *tokens).sum(-1).cpu()
        own = reference = self._references[key]
        if adapter is not None:
            own = log_probs_in_passes(self.base, adapter, *tokens).sum(-1).cpu()
        return {
            "accuracy": wins(*(own - reference).unbind(-1)).double().numpy(),
            "likelihood_accuracy": wins(*own.unbind(-1)).double().numpy(),
        }

    def record_accuracy(self, batch: TensorDictBase, losses: TensorDictBase) -> None:
        """An op for `process_loss` that records each batch's accuracy as the training score."""
        self.record(losses["accuracy"][:, None].cpu().numpy())
