"""Copies of an env in this process, with a policy's open episodes in them."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from tensordict import TensorDict

from rlkit.collectors.stepping import as_batch, over_time, stepper_for
from rlkit.data.batches import MASK
from rlkit.envs import PopulationEnv
from rlkit.envs.checks import Step
from rlkit.envs.copies import copies_of
from rlkit.envs.global_draws import GlobalDraws
from rlkit.envs.info import Info
from rlkit.envs.pool import Pool
from rlkit.modules import Policy
from rlkit.population import RowStreams
from rlkit.transfers import to_device

log = logging.getLogger(__name__)


class Rollout(NamedTuple):
    """A batch, and the `[member, env, time]` arrays from which its episodes are counted."""

    batch: TensorDict
    reward: np.ndarray
    """The env's own rewards, before any scaling or clipping."""
    done: np.ndarray
    valid: np.ndarray
    stale: np.ndarray | None = None
    """Per member, whether it has been replaced by a clone since it took these steps."""
    info: dict[tuple[int, int, int], Info] | None = None
    """The numbers in each episode's last `info`, by its member, env and time."""


class EnvSlots:
    """Collects rollouts from `envs` copies of an env for each member.

    An env slot is one copy's place in a batch. It plays one episode after another.

    Attributes:
        is_init: Per env slot, whether its next step begins an episode. None while a `reset` is due.
    """

    def __init__(self, env: PopulationEnv, policy: Policy, envs: int) -> None:
        self._env, self._policy, self._envs = env, policy, envs
        self._population = env.population
        self.stepper = stepper_for(policy, envs)
        self._copies = copies_of(env)
        self._draws = GlobalDraws(
            env.name, is_on=not self._copies.is_stock, with_torch=_is_built_in(policy)
        )
        with self._draws.watch():
            self.pool = self.stepper.open_pool(env.source, self._population.size * envs)
        self.is_init: np.ndarray | None = None
        # A mask of the env slots whose copies have left their open episodes; None if none has.
        self._lent: np.ndarray | None = None
        self._is_parked, self._replays, self._is_adjusted = False, True, False
        self._copies.lender = self

    @property
    def size(self) -> int:
        return self.pool.size

    def lend(self, count: int) -> Pool:
        """A pool over `count` of the copies. Call `take_back` before collecting again."""
        self._reopen()
        lent = np.arange(self.size) < count
        self._lent = lent if self._lent is None else lent | self._lent
        return self.pool.part(count)

    def park(self) -> None:
        """Close the copies until they are needed again."""
        if not self._is_parked:
            self.pool.close()
            self._is_parked, self._lent = True, np.ones(self.size, bool)

    def _reopen(self) -> None:
        if self._is_parked:
            self.pool.take_envs(self.stepper.open_pool(self._env.source, self.size))
            self._is_parked = False

    def take_back(self) -> np.ndarray | None:
        """Return lent copies to their open episodes. Gives a mask of any that begin anew."""
        self._copies.is_idle = False
        if self._lent is None:
            return None
        self._reopen()
        lent, self._lent = self._lent, None
        if self.is_init is None:
            return None
        lost = self.pool.replay(lent, attempt=self._replays)
        if self._replays and (lost is None or lost.any()):
            self._replays = False
            log.warning(
                f"Evaluations play in the copy of {self._env.name} that training uses. Its open "
                "episode could not be replayed from its seed, so each evaluation restarts it. If "
                "the env allows more copies, set --envs-per-member 2 to avoid that."
            )
        return self._restart(lost)

    def adjust(self) -> np.ndarray | None:
        """Give the copies their members' arguments, and any attributes that hooks have set.

        Gives a mask of the env slots whose episodes begin anew, because their arguments are new.
        """
        variation = self._env.variation
        if not (variation.tuned or variation.attributes or self._is_adjusted):
            return None
        self._is_adjusted = True
        own = map(variation.arguments, range(self._population.size))
        arguments = [each for each in own for _ in range(self._envs)]
        changed = self.pool.adjust(arguments, variation.attributes)
        if self.is_init is None or not changed.any():
            return None
        return self._restart(self.pool.replay(changed, attempt=False))

    def _restart(self, lost: np.ndarray | None) -> np.ndarray | None:
        if lost is None or self.is_init is None:
            self.is_init = None
        else:
            self.stepper.forget(lost, begins=True)
            self.is_init |= lost
        return lost

    def close(self) -> None:
        if self._copies.lender is self:
            self._copies.lender = None
        if not self._is_parked:
            self.pool.close()

    def reset(self, seeds: np.ndarray) -> None:
        with self._draws.watch():
            self.pool.reset(seeds.ravel().tolist())
        self.stepper.restart()
        self.is_init = np.ones(self.pool.size, bool)

    def run(self, noise: RowStreams, length: int, at_random: bool) -> Rollout:
        pool, stepper = self.pool, self.stepper
        stepper.begin(pool, noise, length, at_random)
        steps, others = [], []
        with self._draws.watch():
            for _ in range(length):
                steps.append(stepper.step(pool))
                others.append(pool.other_entries())
        rollout = self._assemble(steps)
        for path in others[0]:
            if rollout.batch.get(path, None) is None:
                values = over_time([each[path] for each in others], self._population.size)
                rollout.batch.set(path, to_device(values, self._population.device))
        self._policy.annotate(rollout.batch)
        return rollout

    def _assemble(self, steps: list[Step]) -> Rollout:
        assert self.is_init is not None
        members = self._population.size
        shape = (members, self._envs, len(steps))
        *columns, validity, ends = zip(*steps, strict=True)
        reached, reward, terminated, truncated = (over_time(each, members) for each in columns)
        done = terminated | truncated
        has_filler = validity[0] is not None
        valid = over_time(validity, members) if has_filler else np.ones(shape, bool)
        begins = ~valid if has_filler else done
        is_init = np.concatenate([self.is_init.reshape(*shape[:2], 1), begins[..., :-1]], -1)
        self.is_init = begins[..., -1].flatten()
        entries = self.stepper.entries(reached, reward)
        entries["is_init"] = is_init[..., None]
        entries["next"] |= {
            "reward": self._env.learned_reward(reward).astype(np.float32)[..., None],
            "done": done[..., None],
            "terminated": terminated[..., None],
            "truncated": truncated[..., None],
        }
        if has_filler:
            entries[MASK[0]] = {MASK[1]: valid}
        info = {
            (slot // self._envs, slot % self._envs, time): own
            for time, by_slot in enumerate(ends)
            if by_slot
            for slot, own in by_slot.items()
        }
        batch = as_batch(entries, shape, self._population.device)
        return Rollout(batch, reward, done, valid, info=info)

    def forget(self, member: int) -> None:
        """Clear a member's recurrent state after its weights have been replaced."""
        rows = np.arange(self._population.size).repeat(self._envs)
        self.stepper.forget(rows == member, begins=False)

    def keep_rows(self, members: Sequence[int]) -> None:
        slots = [member * self._envs + env for member in members for env in range(self._envs)]
        self._reopen()
        goes_on = self.pool.keep(slots)
        self._lent = None if self._lent is None else self._lent[slots]
        self.stepper.keep_rows(members)
        self.is_init = self.is_init[slots] if goes_on and self.is_init is not None else None

    def state_dict(self) -> dict[str, Any]:
        if self.is_init is None:
            return {}
        return {
            "is_init": self.is_init.tolist(),
            "carried": self.stepper.state_dict(),
            "pool": self.pool.state_dict(),
        }

    def restore(self, state: Mapping[str, Any]) -> np.ndarray:
        """Return to the saved open episodes. Says per env slot whether that worked."""
        self._reopen()
        self._lent, restored = None, self.pool.restore(state["pool"])
        self.stepper.load_state_dict(state.get("carried", {}))
        self.stepper.forget(~restored, begins=True)
        self.is_init = np.array(state["is_init"]) | ~restored if restored.any() else None
        return restored


def _is_built_in(policy: Policy) -> bool:
    """Whether it is made of rlkit's own modules, which leave the global generators alone."""
    own = ("rlkit.", "torch.nn.modules.container")
    return all(type(module).__module__.startswith(own) for module in policy.modules())


def warn_of_restarts(restored: np.ndarray, env: str) -> None:
    if not restored.all():
        log.warning(
            f"{(~restored).sum()} of {restored.size} open episodes of {env} could not be replayed "
            "from their seeds and restart, so this run will differ from an unbroken one."
        )
