"""Small hand-wired learners, and ways to compare what members own."""

from dataclasses import dataclass
from types import SimpleNamespace

import torch
from gymnasium.spaces import Discrete
from probe_envs import Drifting, lopsided_box
from tensordict import TensorDict
from torch import nn

from rlkit.envs import make_env
from rlkit.modules import (
    Actor,
    Critic,
    CriticEnsemble,
    EGreedy,
    MLPSpec,
    NetworkSpec,
    Policy,
    QNetwork,
    TanhGaussianActor,
)
from rlkit.modules.weights import find_weights
from rlkit.objectives import GAE, ClipPPOLoss, DQNLoss, REDQLoss, SACLoss, SoftUpdate
from rlkit.optim import Adam
from rlkit.population import Population

ALGORITHMS = ["dqn", "ppo", "ppo-box", "sac", "redq"]

# Wide enough apart to be stored in several blocks, and in no sorted order.
MIXED = [
    MLPSpec(1, 8, "tanh"),
    MLPSpec(2, 160, "relu"),
    MLPSpec(3, 12, "silu", skips=1),
    MLPSpec(2, 5, "elu"),
    MLPSpec(3, 150, "gelu", skips=2),
    MLPSpec(3, 10, "leaky_relu"),
]
SMALL = [MLPSpec(1, 8, "tanh"), MLPSpec(3, 12, "silu", skips=1), MLPSpec(2, 6, "relu")]


@dataclass(frozen=True)
class GatedSpec(NetworkSpec):
    """A user's own architecture, with a mutation of its own."""

    units: int = 4

    def build(self, inputs, outputs):
        layers = nn.Linear(inputs, 2 * self.units), nn.GLU(), nn.LayerNorm(self.units)
        return nn.Sequential(*layers, nn.Linear(self.units, outputs))

    def mutations(self, space, rng, strength):
        return [self.changed(units=min(2 * self.units, space.units.high))]


class Constant(Policy):
    """Member `i` always takes `actions[i]`."""

    def __init__(self, env, actions=0):
        super().__init__(env)
        self.actions = torch.as_tensor(actions)

    def act(self, observation, noise=None):
        return self.actions.view(-1, 1).expand(observation.shape[:2])


def per_member(population, name, values):
    tuned = population.tune(name, values[0])
    for member, value in enumerate(values):
        tuned[member] = value
    return tuned


def learner(algorithm, specs=SMALL, *, seed=0, device="cpu", clip=True, centre=0.0, **options):
    """Each member gets its own spec, rate, discount and clipping. `options` go to the loss."""
    population = Population(len(specs), seed=seed, device=device)
    space = Discrete(3) if algorithm in ("dqn", "ppo") else lopsided_box()
    env = make_env(
        lambda: Drifting(space, centre=centre),
        population,
        envs_per_member=2,
        normalize_observations=True,
    )

    def cycled(name, *values):
        return per_member(population, name, [values[i % len(values)] for i in range(len(specs))])

    spec, gamma = per_member(population, "spec", specs), cycled("gamma", 0.9, 0.99, 0.5)
    rig = SimpleNamespace(population=population, env=env, gae=None, targets=None)
    if algorithm == "dqn":
        rig.q = QNetwork(env, spec)
        rig.policy = EGreedy(rig.q, anneal_frames=100)
        rig.loss = DQNLoss(rig.q, gamma=gamma, **options)
    elif algorithm.startswith("ppo"):
        rig.policy = Actor(env, spec)
        rig.critic = Critic(env, spec)
        rig.gae = GAE(rig.critic, gamma=gamma, lmbda=cycled("lmbda", 0.95, 0.7))
        rig.loss = ClipPPOLoss(
            rig.policy,
            rig.critic,
            clip_epsilon=cycled("clip_epsilon", 0.2, 0.05),
            entropy_coeff=cycled("entropy_coeff", 0.01, 0.1, 0.3),
            **options,
        )
    else:
        rig.policy = TanhGaussianActor(env, spec)
        rig.critics = CriticEnsemble(env, spec, size=2 if algorithm == "sac" else 4)
        options.setdefault("actor_every", 1 if algorithm == "sac" else cycled("turns", 2, 1, 3))
        kind = SACLoss if algorithm == "sac" else REDQLoss
        rig.loss = kind(rig.policy, rig.critics, gamma=gamma, **options)
    if rig.gae is None:
        rig.targets = SoftUpdate(rig.loss, tau=cycled("tau", 0.5, 0.1))
    rig.optimizer = Adam(
        rig.loss,
        lr=cycled("lr", 1e-3, 3e-4, 2e-3, 5e-4),
        eps=1e-5,
        max_grad_norm=cycled("max_grad_norm", 0.05, 100.0, 0.5) if clip else None,
    )
    rig.stores = list(find_weights(rig.loss))
    population.policy = rig.policy
    return rig


def random_batch(rig, seed=0, shape=(2, 8)):
    """A `[member, *shape]` batch of made-up transitions, with endings of both kinds."""
    generator = torch.Generator().manual_seed(seed)
    shape = (rig.population.size, *shape)

    def normal(*tail):
        return torch.randn(*shape, *tail, generator=generator)

    if isinstance(space := rig.env.action_space, Discrete):
        action = normal(3).argmax(-1)
    else:
        action = (
            torch.tensor(space.low) + torch.tensor(space.high - space.low) * normal(2).sigmoid()
        )
    terminated, truncated = normal(1) > 1, normal(1) > 1
    result = {
        "observation": normal(3),
        "reward": normal(1),
        "terminated": terminated,
        "truncated": truncated,
        "done": terminated | truncated,
    }
    batch = TensorDict({"observation": normal(3), "action": action, "next": result}, shape)
    batch = batch.to(rig.population.device)
    if rig.gae is not None:
        with torch.no_grad():
            rig.policy.annotate(batch)
        batch["action_log_prob"] = batch["action_log_prob"] + 0.2 * normal().to(batch.device)
    return batch


def backward(losses, *names):
    names = names or [name for name in losses.keys() if name.startswith("loss")]  # noqa: SIM118
    sum(losses[name].sum() for name in names).backward()


def update(rig, batch):
    losses = rig.loss(batch if rig.gae is None else rig.gae(batch.clone()))
    rig.optimizer.zero_grad()
    backward(losses)
    rig.optimizer.step()
    if rig.targets is not None:
        rig.targets.step()
    return losses.detach()


def leaves(state, path=""):
    if not isinstance(state, dict):
        return {path: state}
    return {p: v for key, part in state.items() for p, v in leaves(part, f"{path}/{key}").items()}


def assert_same_state(actual, expected, tolerance=0.0):
    actual, expected = leaves(actual), leaves(expected)
    assert actual.keys() == expected.keys()
    for path, value in expected.items():
        if isinstance(value, torch.Tensor):
            assert actual[path].shape == value.shape, path
            assert torch.allclose(
                actual[path], value, rtol=0, atol=tolerance, equal_nan=path.endswith("scores")
            ), path
        else:
            assert actual[path] == value, path


def assert_same_gradients(network, member, module, copy=0, tolerance=1e-5):
    """The member's gradient in `network` equals that of `module`, its exported twin."""
    gradients = network.gradients(member)
    for name, parameter in module.named_parameters():
        torch.testing.assert_close(
            gradients[name][copy],
            parameter.grad,
            # Rounding grows with the largest terms in a sum, also where they cancel.
            atol=tolerance * max(1.0, float(parameter.grad.abs().max())),
            rtol=1e-4,
            msg=lambda m, n=name: f"{n}: {m}",
        )


def scramble(store, plane="online", scale=0.3, seed=0):
    """Move every member's weights in `plane` away from their tidy first values."""
    generator = torch.Generator().manual_seed(seed)
    for member in range(store.population.size):
        for tensor in store.weights(member, plane).values():
            noise = torch.randn(tensor.shape, generator=generator)
            tensor.add_(scale * noise / tensor.shape[-1] ** 0.5)


def target_module(network, member, copy=0):
    module = network.export(member, copy)
    module.load_state_dict({k: v[copy] for k, v in network.weights(member, "target").items()})
    return module


def set_output(network, values, plane="online"):
    """Make every member's network give `values`, whatever its input."""
    for member in range(network.population.size):
        weights = network.weights(member, plane)
        weights["head.weight"].zero_()
        weights["head.bias"].copy_(torch.as_tensor(values))
