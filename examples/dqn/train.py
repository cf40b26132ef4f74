"""Eight DQN agents evolve on CartPole, and stop as soon as one of them has solved it."""

import sys

from rlkit.collectors import Collector, Evaluator
from rlkit.data import ReplayBuffer
from rlkit.envs import make_env
from rlkit.evolution import Evolution
from rlkit.modules import EGreedy, MLPSpec, QNetwork
from rlkit.objectives import DQNLoss, SoftUpdate
from rlkit.optim import Adam
from rlkit.population import Integer, LogUniform, Population, Uniform
from rlkit.trainers import AnnealLR, ProgressBar, Replay, Trainer

frames = int(sys.argv[1]) if len(sys.argv) > 1 else 200_000
population = Population(size=8, seed=0)
env = make_env("CartPole-v1", population, envs_per_member=4, normalize_observations=True)

q = QNetwork(env, population.tune("network", MLPSpec(Integer(1, 3), Integer(32, 128))))
loss = DQNLoss(q, gamma=population.tune("gamma", Uniform(0.97, 0.997)))
trainer = Trainer(
    collector=Collector(env, EGreedy(q, anneal_frames=4_000), frames_per_batch=128),
    loss_module=loss,
    optimizer=Adam(loss, lr=population.tune("lr", LogUniform(2e-4, 5e-3))),
    optim_steps_per_batch=32,
    total_frames=frames,
)
Replay(ReplayBuffer(100_000), batch_size=64).register(trainer)
trainer.register_op("post_optim", SoftUpdate(loss, tau=0.02).step)
for hook in AnnealLR(), Evolution(population), ProgressBar():
    hook.register(trainer)
evaluator = Evaluator(q)


def stop_when_solved(threshold):
    """Spend no more frames once some greedy policy is good enough."""
    returns = evaluator(5, max_frames=trainer.frames_left).mean(1)
    trainer.collected_frames += evaluator.frames  # These episodes choose, so they count.
    if (returns >= threshold).any():
        population.scores = returns
        trainer.request_stop("solved")


trainer.register_op("post_batch", stop_when_solved, every_frames=40_000, threshold=475)
trainer.train()

winner = population.best()
print(f"Winner: member {winner.id}, return {winner.score:.1f}, {trainer.collected_frames:,} frames")
print(*(f"  {name} = {value}" for name, value in winner.values.items()), sep="\n")
