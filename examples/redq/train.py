"""Four REDQ agents evolve on Pendulum, with a log of how much each one's critics disagree."""

import sys

import torch

from rlkit.collectors import Collector
from rlkit.data import ReplayBuffer
from rlkit.envs import make_env
from rlkit.evolution import Evolution
from rlkit.modules import CriticEnsemble, MLPSpec, TanhGaussianActor
from rlkit.objectives import REDQLoss, SoftUpdate, member_mean
from rlkit.optim import Adam
from rlkit.population import Integer, LogUniform, Population, Uniform
from rlkit.trainers import ProgressBar, Replay, Trainer

frames = int(sys.argv[1]) if len(sys.argv) > 1 else 12_000
population = Population(size=4, seed=0)
env = make_env("Pendulum-v1", population)

network = population.tune("network", MLPSpec(2, Integer(32, 64)))
actor, critics = TanhGaussianActor(env, network), CriticEnsemble(env, network, size=10)
loss = REDQLoss(actor, critics, gamma=Uniform(0.95, 0.99), alpha_init=0.2, actor_every=10)
trainer = Trainer(
    collector=Collector(env, actor, frames_per_batch=1, init_random_frames=250),
    loss_module=loss,
    optimizer=Adam(loss, lr=LogUniform(5e-4, 3e-3)),
    total_frames=frames,
)
Replay(ReplayBuffer(frames), batch_size=128, updates_per_frame=10).register(trainer)
trainer.register_op("post_optim", SoftUpdate(loss, tau=LogUniform(3e-3, 3e-2)).step)
for hook in Evolution(population, generations=5), ProgressBar():
    hook.register(trainer)


@torch.no_grad()
def watch_critics(batch):
    """A spread that keeps growing means that the updates outrun the data: lower their ratio."""
    spread = member_mean(critics(batch["observation"], batch["action"]).std(1), batch)
    shown = ", ".join(f"{id}: {each:.2f}" for id, each in zip(population.ids, spread, strict=True))
    print(f"Critics' spread at frame {trainer.collected_frames:,}, by member: {shown}")
    return {"critic_spread": spread}  # A Log hook, if you register one, writes this.


trainer.register_op("post_optim_log", watch_critics, every_frames=1_000)
trainer.train()

winner = population.best()
print(f"Winner: member {winner.id}, return {winner.score:.1f}, {trainer.collected_frames:,} frames")
print(*(f"  {name} = {value}" for name, value in winner.values.items()), sep="\n")
