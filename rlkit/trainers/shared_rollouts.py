"""On-policy members that learn from each other's rollouts."""

from collections.abc import Sequence

import torch
from tensordict import TensorDictBase
from torch import Tensor

from rlkit.collectors.acting import fitted
from rlkit.data.batches import MASK, WEIGHT, Fields, check_members, from_fields, to_fields
from rlkit.envs.variation import refuse_sharing
from rlkit.errors import UsageError
from rlkit.modules import Actor, View
from rlkit.modules.memory import Memory
from rlkit.modules.view import STATE
from rlkit.population import Row, RowHolder
from rlkit.trainers.trainer import Trainer

LOG_PROB = "action_log_prob"


class SharedRollouts(RowHolder):
    """Has every member learn from all members' steps, so that a search costs no frames.

    A `[member, env, time]` rollout becomes the pool `[member, members * env, time]`, in which every
    row holds every step. With pi_i the policy of member i as the rollout ends, row i also gets:

        action_log_prob = log pi_i(a | s)
        sample_weight = pi_i(a | s) / mean over members k of pi_k(a | s), scaled to a mean of 1

    So PPO clips around the member's own old policy, and no step counts for much more than
    `members` of its own. The weights are the balance heuristic of multiple importance sampling
    (Veach and Guibas, 1995). They correct for the action of a step, and not for those before and
    after it, so members should stay alike.

    A member's observation statistics and recurrent state follow the others' steps as well.

    Args:
        actor: The policy that collects.
    """

    def __init__(self, actor: Actor) -> None:
        if not isinstance(actor, Actor):
            raise UsageError(
                f"SharedRollouts needs an Actor, not a {type(actor).__name__}. Off-policy members "
                "share through ReplayBuffer(..., shared=True)."
            )
        self.actor = actor
        self._shares = torch.ones(actor.population.size)
        # Per member, its memory in each of the pool's env slots; None before the first rollout.
        self._states: list[Tensor | None] = [None] * actor.population.size
        actor.population.enrol("shared_rollouts", self)
        for memory in actor.modules():
            if isinstance(memory, Memory):
                # A state of another width would leak into the padding, which must stay 0.
                memory.spec.watch(lambda member, _: self.write_row(member, {}))

    def register(self, trainer: Trainer) -> None:
        """Pool each of `trainer`'s rollouts, before any op at `batch_process`.

        Ops at `pre_steps_log` and `post_steps_log` still get each member's own steps. It logs
        `effective_share`: the effective sample size of a member's weights, as a share of the pool.
        """
        if trainer.population is not self.actor.population:
            raise UsageError("SharedRollouts' actor was built on another population.")
        trainer.loop.sharing = self
        trainer.register_op("pre_steps_log", lambda _: {"effective_share": self._shares})

    @torch.no_grad()
    def __call__(self, batch: TensorDictBase) -> TensorDictBase:
        """The pool of a collector's rollout. With one member, that is the rollout itself."""
        members = self.actor.population.size
        check_members(batch, members)
        if members == 1:
            self._shares = torch.ones(1)
            return batch
        refuse_sharing(self.actor, "rollouts", "Leave out SharedRollouts.")
        fields = _without_diverged(to_fields(batch))
        pooled = {path: _repeated(value) for path, value in fields.items()}
        shape = pooled[LOG_PROB,].shape
        is_own = _is_own(shape, pooled[LOG_PROB,].device)
        present = pooled.get(MASK, torch.ones_like(is_own))
        if (STATE,) in pooled:
            pooled[STATE,] = self._first_states(pooled[STATE,], pooled["is_init",], is_own)
        pool = from_fields(pooled, shape)
        view = View(pool)
        log_prob = self.actor.score(view, pool.get("action"))[0].where(present, 0)
        if view.next_state is not None:
            pool.set(STATE, self._carry_states(pool, view.next_state, present))
        # A worker may have acted with older weights, so the actor's own record stands for it.
        weight = mixture_weights(log_prob, pool.get(LOG_PROB).where(is_own, log_prob), present)
        count = present.sum((1, 2))
        self._shares = count / weight.square().sum((1, 2)).clamp(min=1)
        self.actor.env.normalizer.observe(pool.get("observation"), present & ~is_own)
        return pool.set(LOG_PROB, log_prob).set(WEIGHT, weight)

    def own_steps(self, pool: TensorDictBase) -> TensorDictBase:
        """Of each member's row in a pool, the `[member, env, time]` steps that it took itself."""
        members, slots, *steps = pool.shape
        fields = {
            path: value.unflatten(1, (members, -1)).diagonal().movedim(-1, 0)
            for path, value in to_fields(pool).items()
        }
        return from_fields(fields, (members, slots // members, *steps))

    def _first_states(self, acted: Tensor, is_init: Tensor, is_own: Tensor) -> Tensor:
        """`acted`, with each member's own memory at the first step of the others' slots."""
        for member, held in enumerate(self._states):
            first = acted[member, :, 0]
            own = torch.zeros_like(first) if held is None else fitted(held, first.shape).to(first)
            own = own * ~is_init[member, :, 0, :, None]
            first.copy_(first.where(is_own[member, :, 0, None, None], own))
        return acted

    def _carry_states(self, pool: TensorDictBase, after: Tensor, present: Tensor) -> Tensor:
        """From the states after each step to those before it. The last are kept for next time."""
        time = torch.arange(present.shape[-1], device=present.device)
        last = (time * present).amax(-1)[..., None, None, None]
        first = pool.get(STATE)[:, :, :1]
        kept = after.take_along_dim(last, 2).where(present.any(-1)[..., None, None, None], first)
        self._states = list(kept.squeeze(2).unbind())
        before = torch.cat([first, after[:, :, :-1]], 2)
        return before.masked_fill(pool.get("is_init")[..., None], 0)

    def read_row(self, member: int) -> Row:
        return {} if (state := self._states[member]) is None else {"state": state}

    def write_row(self, member: int, row: Row) -> None:
        self._states[member] = row["state"].clone() if "state" in row else None

    def keep_rows(self, members: Sequence[int]) -> None:
        size, kept = len(self._states), list(members)
        self._states = [self._states[member] for member in kept]
        for row, state in enumerate(self._states):
            # A state from another worker's pool may have other slots.
            if state is not None and len(state) % size == 0:
                self._states[row] = state.unflatten(0, (size, -1))[kept].flatten(0, 1)


def mixture_weights(log_prob: Tensor, acted: Tensor, present: Tensor) -> Tensor:
    """Each member's importance weights against the mixture of `acted`, with a mean of 1.

    All are `[member, slot, time]`. The mean is over the `present` steps, and the rest get 0.
    """
    # A member whose policy is NaN is no part of the mixture.
    mixture = acted.nan_to_num(nan=-torch.inf).logsumexp(0)
    log_weight = (log_prob - mixture).masked_fill(~present, -torch.inf)
    weight = log_weight.flatten(1).softmax(1).view_as(log_prob).nan_to_num(0)
    return weight * present.sum((1, 2), keepdim=True)


def _repeated(steps: Tensor) -> Tensor:
    return steps.flatten(0, 1).expand(len(steps), -1, *steps.shape[2:]).contiguous()


def _is_own(shape: Sequence[int], device: torch.device) -> Tensor:
    members, slots, steps = shape
    eye = torch.eye(members, dtype=torch.bool, device=device)
    return eye.repeat_interleave(slots // members, 1)[..., None].expand(-1, -1, steps)


def _without_diverged(fields: Fields) -> Fields:
    """Mask the steps of a member whose policy is NaN, which would spread to all the others."""
    if (LOG_PROB,) not in fields or fields[LOG_PROB,].ndim != 3:
        raise UsageError(f"SharedRollouts needs a [member, env, time] rollout with {LOG_PROB}.")
    if (is_sound := fields[LOG_PROB,].isfinite()).all():
        return fields
    cleaned = {path: value.nan_to_num(0, 0, 0) for path, value in fields.items()}
    return cleaned | {MASK: is_sound & fields.get(MASK, True)}
