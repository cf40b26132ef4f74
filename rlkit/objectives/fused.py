"""The losses that a compiled kernel computes whole, together with their gradients.

A call gives what the loss's `forward` and a backward pass give. It raises `Unserved` before it
draws a random number or counts an update, so the eager loss can take over unchanged.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from rlkit.data.batches import STANDARDIZED
from rlkit.kernels import Unserved, checked, compiled
from rlkit.modules.actions import ActionScale
from rlkit.modules.actors import LOG_STD_RANGE
from rlkit.modules.network import check_rows
from rlkit.modules.stock import Scaling, require_stock, stacks
from rlkit.objectives.distributional_sac import DistributionalSACLoss
from rlkit.objectives.dqn import DISTANCES, DQNLoss
from rlkit.objectives.kernel_sample import Features, Fused, KernelSample
from rlkit.objectives.ppo import ClipPPOLoss
from rlkit.objectives.sac import REDQLoss, SACLoss
from rlkit.objectives.values import standardized

Kernel = Callable[[TensorDictBase, bool], Fused]
"""Takes a sample, and whether to skip the weights that rest in this update: their gradient is 0."""

NO_FLOATS, NO_INDICES = np.empty(0, np.float32), np.empty(0, np.int64)


def fuse(loss: object) -> Kernel:
    """The kernel of `loss`, as a function of a sample. Raises `Unserved` if it has none."""
    if (make := KERNELS.get(type(loss))) is None:
        raise Unserved(f"{getattr(loss, '__name__', type(loss).__name__)} has no kernel of its own")
    assert isinstance(loss, nn.Module)
    require_stock(loss)
    if torch.is_anomaly_enabled():
        raise Unserved("torch's anomaly detection is on")
    return make(loss)


def _to_unit(scale: ActionScale) -> Scaling:
    return scale.center, scale.radius, math.inf


class _DQN:
    # Like the other kernels' terms, in the order in which they are written.
    TERMS = ("loss_qvalue",)

    def __init__(self, loss: DQNLoss) -> None:
        if loss.q.distributional or loss.q.head.dueling:
            raise Unserved("dueling and distributional values have no kernel of their own")
        if not (loss._distance is DISTANCES["l2"] or loss._distance is DISTANCES["smooth_l1"]):
            raise Unserved("the loss's distance has been replaced")
        self._loss, self._features = loss, Features(loss.q.encoder)

    def __call__(self, batch: TensorDictBase, skips_resting: bool) -> Fused:
        loss, q = self._loss, self._loss.q
        sample = KernelSample(batch, q.population, len(self.TERMS), skips_resting)
        check_rows(q.network, sample.count, learns=True)
        after = sample.read_transitions(loss.gamma)
        mask = q.encoder.action_mask(after)
        compiled.dqn(
            q=stacks(q.network, sample.gradients, target=True),
            features=self._features.of(sample.view, sample.size),
            next_features=self._features.of(after, sample.size),
            action=checked(q.joint.index(sample.entries["action"]), torch.int64, sample.size),
            next_legal=sample.legal(None if mask is None else q.joint.legal(mask), q.joint.count),
            double_q=loss.double_q,
            huber=loss._distance is not DISTANCES["l2"],
            **sample.arguments,
        )
        return sample.result(self.TERMS)


class _PPO:
    TERMS = ("loss_objective", "kl_approx", "loss_entropy", "loss_critic", "entropy")

    def __init__(self, loss: ClipPPOLoss) -> None:
        if loss.critic is None:
            raise Unserved("PPO's kernel needs a critic")
        self._loss, self._actor, self._actions = loss, loss.actor, loss.actor.actions
        self._networks = loss.actor.network, loss.critic.network
        self._features = Features(loss.actor.encoder), Features(loss.critic.encoder)
        self._to_unit = _to_unit(self._actions.scale)
        self._constants = {
            "continuous": self._actions.continuous,
            "log_radius": float(self._actions.scale.radius.log().sum()),
            "option_counts": np.array(self._actions.choices, np.int64),
        }

    def __call__(self, batch: TensorDictBase, skips_resting: bool) -> Fused:
        loss, actor, population = self._loss, self._actor, self._actor.population
        sample = KernelSample(batch, population, len(self.TERMS), skips_resting)
        check_rows(self._networks[0], sample.count, learns=True)
        entries, view = sample.entries, sample.view
        advantage = sample.floats(entries.get("advantage"))
        is_standardized = population.peers is not None and STANDARDIZED in entries
        if loss.normalize_advantage and not is_standardized:
            advantage = standardized(advantage, sample.weights)
        compiled.ppo(
            actor=stacks(self._networks[0], sample.gradients),
            critic=stacks(self._networks[1], sample.gradients),
            actor_features=self._features[0].of(view, sample.size),
            critic_features=self._features[1].of(view, sample.size),
            legal=sample.legal(actor.encoder.action_mask(view), sum(self._actions.choices)),
            old_log_prob=sample.floats(entries.get(loss._clipped_around)),
            advantage=advantage,
            value_target=sample.floats(entries.get("value_target")),
            clip_epsilon=loss.clip_epsilon.values,
            entropy_coeff=loss.entropy_coeff.values,
            critic_coeff=loss.critic_coeff.values,
            **self._read_actions(sample, entries["action"]),
            **self._constants,
            **sample.arguments,
        )
        return sample.result(self.TERMS)

    def _read_actions(self, sample: KernelSample, action: Tensor) -> dict[str, Any]:
        numbers, chosen = self._actions.split(action)
        read: dict[str, Any] = {"numbers": (NO_FLOATS, None), "chosen": NO_INDICES}
        read["log_std"] = read["log_std_gradient"] = NO_FLOATS
        if numbers is not None:
            read["numbers"] = sample.floats(numbers, self._actions.continuous), self._to_unit
            read["log_std"], read["log_std_gradient"] = sample.parameter(self._actor.log_std)
        if chosen:
            joined = chosen[0] if len(chosen) == 1 else torch.stack(chosen, -1)
            read["chosen"] = checked(joined, torch.int64, sample.size * len(chosen))
        return read


class _SAC:
    TERMS = ("loss_qvalue", "loss_actor", "loss_alpha", "alpha", "entropy")

    def __init__(self, loss: SACLoss) -> None:
        self._loss, self._log_alpha = loss, loss.log_alpha
        self._actor, self._critics = loss.actor.network, loss.critics.network
        self._features = Features(loss.actor.encoder), Features(loss.critics.encoder)
        self._dims, self._to_unit = loss.actor.actions.size, _to_unit(loss.critics.scale)
        self._watch = loss._watch if isinstance(loss, DistributionalSACLoss) else None
        if self._watch is None and self._critics.outputs > 1:
            raise Unserved("the kernel fits distributional critics only by cross-entropy")

    def __call__(self, batch: TensorDictBase, skips_resting: bool) -> Fused:
        loss, (for_actor, for_critics) = self._loss, self._features
        sample = KernelSample(batch, loss.population, len(self.TERMS), skips_resting)
        check_rows(self._critics, sample.count, learns=True)
        after, view = sample.read_transitions(loss.gamma), sample.view
        action = sample.floats(sample.entries.get("action"), self._dims)
        due = loss._turns.due()
        # Where no actor learns it gets no gradient, so Adam leaves it alone.
        actor_learns = bool(np.count_nonzero(due))
        log_alpha, log_alpha_gradient = sample.parameter(self._log_alpha, learns=actor_learns)
        watch, outside = self._watch, np.empty(sample.members, np.float32)
        compiled.sac(
            v_min=watch.low if watch else 0.0,
            v_max=watch.high if watch else 0.0,
            outside=outside,
            actor=stacks(self._actor, sample.gradients if actor_learns else None),
            critics=stacks(self._critics, sample.gradients, target=True),
            actor_features=for_actor.of(view, sample.size),
            actor_next_features=for_actor.of(after, sample.size),
            critic_features=for_critics.of(view, sample.size),
            critic_next_features=for_critics.of(after, sample.size),
            action=(action, self._to_unit),
            actor_due=due if skips_resting else np.full_like(due, actor_learns),
            log_alpha=log_alpha,
            log_alpha_gradient=log_alpha_gradient,
            target_entropy=loss.target_entropy.values,
            pessimism=loss._pessimism.values,
            lowest_log_std=LOG_STD_RANGE[0],
            highest_log_std=LOG_STD_RANGE[1],
            actor_takes_mean=isinstance(loss, REDQLoss),
            # These draw random numbers, so they come after all that may raise Unserved.
            noise=loss._draw_noise_array(action, sample.weights),
            targets=loss._target_critics(),
            **sample.arguments,
        )
        loss._turns.count(due)
        if watch and watch.is_due():
            watch.note(torch.from_numpy(outside))
        return sample.result(self.TERMS if actor_learns else self.TERMS[:1])


KERNELS: dict[type, Callable[[Any], Kernel]] = {
    DQNLoss: _DQN,
    ClipPPOLoss: _PPO,
    SACLoss: _SAC,
    REDQLoss: _SAC,
    DistributionalSACLoss: _SAC,
}
