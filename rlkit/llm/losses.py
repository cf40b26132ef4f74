"""GRPO (Shao et al., 2024) and DPO (Rafailov et al., 2023), one member at a time."""

from collections import defaultdict
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn
from torch.nn import functional as F

from rlkit.llm.lora import Adapters
from rlkit.llm.passes import PAD, log_probs, passes
from rlkit.population import Tunable, Tuned
from rlkit.population.ranges import NON_NEGATIVE, POSITIVE, Limits

CLIP = Limits(0, 1, above_low=True)
LEAST_SPREAD, SMALLEST_REWARD = 1e-4, 1e-9


def group_advantages(rewards: Tensor, scale_free: bool = True) -> Tensor:
    """Rewards standardised along the last dimension; exactly 0 in a group of equal ones.

    An answer whose reward is NaN is left out of its group, and gets 0. With `scale_free`, the
    least spread shrinks with rewards that are below 1.
    """
    centred = _centred(rewards)
    others = (~rewards.isnan()).sum(-1, keepdim=True).sub(1).clamp_min(1)
    spread = (centred.square().sum(-1, keepdim=True) / others).sqrt()
    size = rewards.double().nan_to_num(0).abs().amax(-1, keepdim=True).clamp(SMALLEST_REWARD, 1)
    least = LEAST_SPREAD * size if scale_free else LEAST_SPREAD
    return (centred / spread.clamp_min(least)).float()


def centred_rewards(rewards: Tensor) -> Tensor:
    """`group_advantages` without the division by the spread, so in the rewards' own unit."""
    return _centred(rewards).float()


def _centred(rewards: Tensor) -> Tensor:
    # Subtracting one of them makes equal rewards exactly 0, so no rounding error is magnified.
    shifted = rewards.double() - rewards.nan_to_num(-torch.inf).amax(-1, keepdim=True)
    return (shifted - shifted.nanmean(-1, keepdim=True)).nan_to_num(0)


def grpo_terms(
    log_prob: Tensor,
    old: Tensor,
    reference: Tensor,
    advantage: Tensor,
    beta: float,
    clip: float,
    weighted_kl: bool = False,
) -> dict[str, Tensor]:
    """Per token: the clipped objective, plus `beta` times an unbiased estimate of the KL."""
    ratio = (log_prob - old).exp()
    clipped = ratio.clamp(1 - clip, 1 + clip)
    loss = -torch.minimum(ratio * advantage, clipped * advantage)
    terms = {"loss": loss, "clip_fraction": (clipped != ratio).float()}
    if beta:
        gap = reference - log_prob
        # Even a ratio of 1 matters: it turns the gradient from 1 - exp(gap) into -gap.
        terms["kl_to_ref"] = (gap.expm1() - gap) * (ratio if weighted_kl else 1)
        terms["loss"] = loss + beta * terms["kl_to_ref"]
    return terms


def dpo_terms(log_prob: Tensor, reference: Tensor, beta: float) -> dict[str, Tensor]:
    """Per pair, from the `[pair, 2]` log-probabilities of its chosen and its rejected answer."""
    chosen, rejected = (beta * (log_prob - reference)).unbind(-1)
    return {
        "loss": -F.logsigmoid(chosen - rejected),
        "accuracy": wins(chosen, rejected),
        "reward_chosen": chosen,
        "reward_rejected": rejected,
    }


def wins(first: Tensor, second: Tensor) -> Tensor:
    """1 where `first` is greater, a half for a tie, and NaN where either is."""
    lead = first - second
    return ((lead.sign() + 1) / 2).where(~lead.isnan(), lead)


class _Differentiated(torch.autograd.Function):
    """A value whose gradient is known already, so that it needs no activations."""

    @staticmethod
    def forward(ctx: Any, parameter: Tensor, value: Tensor, gradient: Tensor) -> Tensor:
        ctx.save_for_backward(gradient)
        return value.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Any) -> Any:
        return ctx.saved_tensors[0] * upstream, None, None


class AdapterLoss(nn.Module):
    """A loss that runs one member at a time, in passes of a few prompts.

    It takes each pass's gradient at once, so memory holds the activations of only one pass.
    """

    beta: Tuned[float]
    temperature = 1.0

    def __init__(self, adapters: Adapters) -> None:
        super().__init__()
        self.adapters, self.population = adapters, adapters.population

    def _prompts(self, own: TensorDictBase) -> Tensor:
        return own["prompt"]

    def _shares(
        self, member: int, own: TensorDictBase, rows: slice, log_prob: Tensor, reference: Any
    ) -> dict[str, Tensor]:
        """What these rows add to each entry of the member's result, `loss` among them.

        `reference` is None where `beta` is 0.
        """
        raise NotImplementedError

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        """`loss` and its figures, each as `[member]`; NaN for a member that is not learning."""
        members = range(self.population.size)
        results = [self._of(m, batch[m]) if self.adapters.is_learning(m) else {} for m in members]
        absent = torch.tensor(torch.nan, device=self.population.device)
        names = dict.fromkeys(name for result in results for name in result)
        return TensorDict({n: torch.stack([own.get(n, absent) for own in results]) for n in names})

    def _of(self, member: int, own: TensorDictBase) -> dict[str, Tensor]:
        base, parameter = self.adapters.base, self.adapters.parameter(member)
        prompts, answers = self._prompts(own), own["answer"]
        totals: dict[str, Any] = defaultdict(float)
        gradient = None
        for rows in passes(base, prompts, answers):
            inputs = prompts[rows], answers[rows], self.temperature
            reference = log_probs(base, None, *inputs) if self.beta[member] else None
            log_prob = log_probs(base, self.adapters.of(member), *inputs)
            shares = self._shares(member, own, rows, log_prob, reference)
            if torch.is_grad_enabled():
                (part,) = torch.autograd.grad(shares["loss"], parameter)
                gradient = part if gradient is None else gradient.add_(part)
            for name, share in shares.items():
                totals[name] += share.detach()
        if gradient is not None:
            totals["loss"] = _Differentiated.apply(parameter, totals["loss"], gradient)
        return dict(totals)


class GRPOLoss(AdapterLoss):
    """Group relative policy optimisation (GRPO), on the batches of a `PromptFeed`.

    A is an answer's advantage over the other answers to the same prompt. For each token, with
    pi_old the policy that drew it and pi_ref the base model:

        ratio = pi / pi_old,  d = log pi_ref - log pi
        gain = min(ratio A, clip(ratio, 1 - clip_epsilon, 1 + clip_epsilon) A)
        loss = mean(beta (exp(d) - d - 1) - gain)

    The mean is over all of a member's answer tokens. The first call on a batch stores log pi_old in
    it as `action_log_prob`.

    Shao et al. (2024), "DeepSeekMath: Pushing the Limits of Mathematical Reasoning in Open Language
    Models". The paper averages within each answer first, so long answers weigh more here.

    Args:
        adapters: The members.
        beta: The weight of the KL divergence from the base model.
        clip_epsilon: How far from 1 a token's probability ratio may move and still gain.
        temperature: The temperature at which the answers were drawn.
        weighted_kl: Multiply the KL term by the ratio, as the recipe does. Its gradient is then
            that of KL(pi || pi_ref). The paper's is that of KL(pi_ref || pi), in which one token
            that the policy has made rare can outweigh a batch.
    """

    def __init__(
        self,
        adapters: Adapters,
        *,
        beta: Tunable[float] = 0.02,
        clip_epsilon: Tunable[float] = 0.2,
        temperature: float = 1.0,
        weighted_kl: bool = False,
    ) -> None:
        super().__init__(adapters)
        POSITIVE.check("temperature", temperature)
        self.beta = self.population.setting("beta", beta, NON_NEGATIVE)
        self.clip_epsilon = self.population.setting("clip_epsilon", clip_epsilon, CLIP)
        self.temperature, self.weighted_kl = temperature, weighted_kl

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        """`loss`, `clip_fraction` and, unless `beta` is 0, `kl_to_ref`, each as `[member]`."""
        # Sampling rounds differently, so with its log-probabilities the ratio would not start at 1.
        self._is_first = "action_log_prob" not in batch
        if self._is_first:
            batch["action_log_prob"] = torch.zeros_like(batch["answer"], dtype=torch.float32)
        return super().forward(batch)

    def _prompts(self, own: TensorDictBase) -> Tensor:
        return own["prompt"][:, 0]

    def _shares(
        self, member: int, own: TensorDictBase, rows: slice, log_prob: Tensor, reference: Any
    ) -> dict[str, Tensor]:
        beta, mask, old = self.beta[member], own["answer"] != PAD, own["action_log_prob"][rows]
        if self._is_first:
            old.copy_(log_prob.detach())
        advantage, clip = own["advantage"][rows], self.clip_epsilon[member]
        terms = grpo_terms(log_prob, old, reference, advantage, beta, clip, self.weighted_kl)
        return {name: term[mask[rows]].sum() / mask.sum() for name, term in terms.items()}


class DPOLoss(AdapterLoss):
    """Direct preference optimisation (DPO), on the batches of a `PairFeed`.

    With pi_ref the base model, and the mean over a member's pairs:

        reward(answer) = beta (log pi(answer | prompt) - log pi_ref(answer | prompt))
        loss = -mean(log sigmoid(reward(chosen) - reward(rejected)))

    Rafailov et al. (2023), "Direct Preference Optimization: Your Language Model is Secretly a
    Reward Model".

    Args:
        adapters: The members.
        beta: The scale of the implicit reward. A higher one keeps nearer to the base model.
    """

    def __init__(self, adapters: Adapters, *, beta: Tunable[float] = 0.1) -> None:
        super().__init__(adapters)
        self.beta = self.population.setting("beta", beta, POSITIVE)

    def _shares(
        self, member: int, own: TensorDictBase, rows: slice, log_prob: Tensor, reference: Any
    ) -> dict[str, Tensor]:
        terms = dpo_terms(log_prob.sum(-1), reference.sum(-1), self.beta[member])
        return {name: term.sum() / len(own) for name, term in terms.items()}
