"""TorchRL's own SACLoss on Pendulum, with its learning rate, discount and networks evolving."""

import sys

import torch
from tensordict.nn import NormalParamExtractor, TensorDictModule
from torch import nn, optim
from torchrl.modules import ProbabilisticActor, TanhNormal, ValueOperator
from torchrl.objectives import SACLoss, SoftUpdate

from rlkit.collectors import Collector
from rlkit.data import ReplayBuffer
from rlkit.envs import make_env
from rlkit.evolution import Evolution
from rlkit.interop import Agent, Agents
from rlkit.modules import MLPSpec
from rlkit.population import Integer, LogUniform, Population, Uniform
from rlkit.trainers import ProgressBar, Replay, Trainer


class Critic(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, observation, action):
        return self.network(torch.cat([observation, action], -1))


def build(lr, gamma, network):
    """One agent, in plain TorchRL. Pendulum has three observations and one action."""
    layers = nn.Sequential(network.build(3, 2), NormalParamExtractor())
    actor = ProbabilisticActor(
        TensorDictModule(layers, in_keys=["observation"], out_keys=["loc", "scale"]),
        in_keys=["loc", "scale"],
        distribution_class=TanhNormal,
        distribution_kwargs={"low": -2.0, "high": 2.0},
    )
    # A list, because SACLoss would redraw the weights of a single critic.
    critics = [
        ValueOperator(Critic(network.build(4, 1)), in_keys=["observation", "action"])
        for _ in range(2)
    ]
    loss = SACLoss(actor, critics, alpha_init=0.2, target_entropy=-1.0, loss_function="l2")
    loss.make_value_estimator(gamma=gamma)
    optimizer = optim.Adam(loss.parameters(), lr=lr)
    return Agent(actor, loss, optimizer, target_updater=SoftUpdate(loss, tau=0.02))


frames = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000
population = Population(size=4, seed=0)
env = make_env("Pendulum-v1", population, envs_per_member=2)
agents = Agents(
    env,
    build,
    lr=LogUniform(1e-3, 1e-2),
    gamma=Uniform(0.95, 0.99),
    network=MLPSpec(depth=Integer(2, 3), width=Integer(32, 96)),
)
trainer = Trainer(
    collector=Collector(env, agents.policy, frames_per_batch=50, init_random_frames=200),
    loss_module=agents.loss,
    optimizer=agents.optimizer,
    optim_steps_per_batch=12,
    total_frames=frames,
)
Replay(ReplayBuffer(100_000), batch_size=256).register(trainer)
for hook in Evolution(population, generations=8), ProgressBar():
    hook.register(trainer)
trainer.train()

winner = population.best()
print(f"Winner: member {winner.id}, return {winner.score:.1f}, {trainer.collected_frames:,} frames")
print(*(f"  {name} = {value}" for name, value in winner.values.items()), sep="\n")
