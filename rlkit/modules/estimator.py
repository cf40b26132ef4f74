"""What a trained agent knows beyond its best action: its spread, and its critic's values."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rlkit.modules.encoder import Encoder
from rlkit.modules.network import Network
from rlkit.modules.plain import PlainPolicy
from rlkit.modules.traits import has_stock_class, on_rows
from rlkit.population import Spec

KEY = "estimators"
# More of a large ensemble would multiply the size of a policy's file.
MOST_CRITICS = 2


class CriticInputs(NamedTuple):
    """What a critic's network takes. A critic sets it as its network's `_critic_inputs`."""

    encoder: Encoder
    has_action: bool
    bounds: tuple[float, float] | None = None
    """The lowest and the highest atom, if its outputs are a distribution's logits."""


class Estimator(nn.Module):
    """Goes with a `PlainPolicy`, as its `estimator`. It is no part of that module or its exports.

    Attributes:
        log_std: Of a Gaussian whose spread does not depend on the state; else None.
        critics: They take the policy's features, and then an action if `takes_action`.
        reward_unit: What a learned reward of 1 is in the env's own rewards.
    """

    log_std: Tensor | None

    def __init__(self, description: dict[str, Any]) -> None:
        super().__init__()
        self.description, critic = description, description["critic"]
        self.reward_unit: float = description["reward_unit"]
        spreads = description["spreads"]
        self.register_buffer("log_std", torch.zeros(spreads) if spreads else None)
        self.critics, self.takes_action = nn.ModuleList(), bool(critic and critic["takes_action"])
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            for _ in range(critic["copies"] if critic else 0):
                shape = critic["inputs"], critic.get("outputs", 1)
                self.critics.append(Spec.from_json(critic["spec"]).build(*shape))
        self.eval()

    def value(self, inputs: Tensor) -> Tensor:
        """The critics' mean in the env's own rewards: one column, or one per discrete action."""
        values = torch.stack([on_rows(critic, inputs) for critic in self.critics])
        if bounds := self.description["critic"].get("bounds"):
            low, high = bounds
            values = values.softmax(-1) @ torch.linspace(low, high, values.shape[-1])[:, None]
        return values.mean(0) * self.reward_unit


def add_estimator(
    policy: PlainPolicy, encoder: Encoder, member: int, log_std: Tensor | None
) -> None:
    """Give the export of a member's policy on `encoder` an `Estimator`, as of now."""
    env, critic, about = encoder.env, _critic_of(encoder), None
    # A critic's own spec might not be there when the policy is loaded.
    if critic and (has_stock_class(spec := critic.spec[member]) or type(spec) is type(policy.spec)):
        about = {"spec": spec.to_json(), "inputs": critic.inputs, "outputs": critic.outputs}
        about["copies"] = min(critic.copies or 1, MOST_CRITICS)
        about["takes_action"] = critic._critic_inputs.has_action
        if bounds := critic._critic_inputs.bounds:
            about["bounds"] = list(bounds)
    unit = 1 / env.reward_scale
    for part in env.population.components.values():
        if getattr(part, "scales_rewards_of", None) is env:
            unit *= part.read_row(member)["divisor"]
    spreads = 0 if log_std is None else len(log_std)
    estimator = Estimator({"spreads": spreads, "critic": about, "reward_unit": unit})
    estimator.log_std = None if log_std is None else log_std.detach().to("cpu", copy=True)
    for copy in range(len(estimator.critics)):
        assert critic is not None
        estimator.critics[copy] = critic.export(member, copy).eval()
    vars(policy)["estimator"] = estimator


def _critic_of(encoder: Encoder) -> Network | None:
    """The first whose features are the same as `encoder`'s."""

    def form(each: Encoder) -> object:
        if type(each) is not Encoder or each.learns:
            return each
        return each.env, each.previous.takes_action, each.previous.takes_reward

    for part in encoder.env.population.components.values():
        inputs = part._critic_inputs if isinstance(part, Network) else None
        if isinstance(part, Network) and inputs and form(inputs.encoder) == form(encoder):
            return part
    return None


def with_estimators(module: Any) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The description and the tensors of a policy or a team, and of their estimators."""
    found, tensors = {}, dict(module.state_dict())
    for path, part in module.named_modules():
        if isinstance(part, PlainPolicy) and part.estimator is not None:
            found[path] = part.estimator.description
            tensors |= part.estimator.state_dict(prefix=f"{KEY}/{path}/")
    return {**module.description, KEY: found}, tensors


def load_estimators(
    module: nn.Module, descriptions: Mapping[str, Any], tensors: dict[str, Tensor]
) -> None:
    """Give `module` what `with_estimators` has stored, and take that out of `tensors`."""
    for path, description in descriptions.items():
        estimator, prefix = Estimator(description), f"{KEY}/{path}/"
        own = [name for name in tensors if name.startswith(prefix)]
        estimator.load_state_dict({name.removeprefix(prefix): tensors.pop(name) for name in own})
        vars(module.get_submodule(path))["estimator"] = estimator
