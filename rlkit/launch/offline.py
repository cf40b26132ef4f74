"""What recipes that learn from recorded steps share: their data, and how they are rated."""

from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

from torch import nn

from rlkit.data import ReplayBuffer
from rlkit.envs import PopulationEnv
from rlkit.envs.measure import Measure
from rlkit.errors import UsageError
from rlkit.evolution import Fitness
from rlkit.launch.closing import mean_returns, play_closing, reported_members
from rlkit.launch.tuning import tune_config
from rlkit.modules.policy import NetworkPolicy
from rlkit.offline.feed import DataFeed
from rlkit.offline.fitness import EpisodeFitness, FunctionFitness, PolicyFunction
from rlkit.offline.locations import open_data
from rlkit.offline.tasks import choose_source
from rlkit.optim import Adam
from rlkit.population import Population
from rlkit.runs import load_policy, read_manifest
from rlkit.runs.metadata import RunMetadata
from rlkit.settings.agent import IMAGES
from rlkit.settings.base import Figures
from rlkit.settings.networks import describe_specs, sequence_length
from rlkit.settings.offline import OfflineSettings
from rlkit.settings.parsing import split_names
from rlkit.trainers import Trainer
from rlkit.trainers.best import BestPolicy
from rlkit.trainers.hook_host import register_spread

Config = TypeVar("Config", bound=OfflineSettings)


class OfflineTask:
    """The recorded steps that a config names.

    Attributes:
        env: Has the data's spaces. It can be played in only if the data or the config names one.
    """

    def __init__(self, config: OfflineSettings, population: Population) -> None:
        if not config.data:
            raise UsageError(
                f"{config.name} needs --data: a Minari dataset, or a run with a replay buffer."
            )
        function, self._data = _function(config), open_data(config.data)
        self._metadata = RunMetadata(population)
        dropped, images = split_names(config.drop_fields), IMAGES[config.images]
        measure = Measure.of(config.maximize, config.minimize)
        totals = measure.with_totals(split_names(config.info_totals))
        options = dropped, images, config.atari_as_recorded, config.wrappers, totals
        source: Any = choose_source(self._data, config.env, config.env_kwargs, *options)
        if (measure.key or totals) and not source.describe():
            raise UsageError(
                f"{self._data.name} comes with no env whose info could give "
                f"{measure.key or totals[0]}. Name one with --env."
            )
        self._rated_by = "a function" if function else "an env" if source.describe() else None
        if config.population > 1 and self._rated_by is None:
            raise UsageError(
                f"A population needs a fitness, and {self._data.name} comes with no env to play "
                "in. Name one with --env, or a function with --fitness-function module:function."
            )
        scaling = config.normalize_observations, config.reward_scale, config.clip_rewards
        self.env = PopulationEnv(source, population, 1, *scaling)
        self.env.measure = measure
        if self.env.actions.kind == "mixed":
            raise UsageError(
                f"{config.name} needs discrete or continuous actions, not {self.env.action_space}."
            )

    def tuned(self, config: Config) -> Config:
        return tune_config(config, self.env.population, describe_specs(config, self.env))

    def trainer(
        self,
        config: OfflineSettings,
        policy: NetworkPolicy,
        loss: nn.Module,
        reward_size: float | None = None,
    ) -> Trainer:
        """It takes Adam steps on samples of the data, and rates `policy`. `config` is tuned."""
        feed = self._feed(config, policy, reward_size)
        trainer = feed.trainer(loss, Adam(loss, config.lr), total_frames=config.frames)
        self._add_ratings(config, trainer)
        return trainer

    def _feed(
        self, config: OfflineSettings, policy: NetworkPolicy, reward_size: float | None
    ) -> DataFeed:
        buffer = ReplayBuffer(
            self._data.size,
            n_steps=config.n_steps,
            gamma=config.gamma,
            sequence_length=sequence_length(config),
            burn_in=config.burn_in if config.recurrent else 0,
            directory=config.buffer_dir or None,
        )
        feed = DataFeed(
            self._data,
            policy,
            buffer,
            batch_size=config.batch_size,
            reward_size=reward_size,
            uses_rewards="reward_scale" in config.settings(),
        )
        self._metadata.add_data(self._data.name, feed.fingerprint)
        return feed

    def _add_ratings(self, config: OfflineSettings, trainer: Trainer) -> None:
        """Register those that evolution does not make: for the log, or for a random search."""
        if (rated_by := self._rated_by) is None:
            return
        is_search = config.population > 1
        count = config.generations * (not config.evolve) if is_search else config.evaluations
        rate = fitness(config, trainer)
        rate_now = partial(rate, trainer=trainer, since=0)
        if count:
            register_spread(trainer, "post_steps", rate_now, count)
        if count and config.keep_best and not is_search:
            offer = partial(_offer, BestPolicy(trainer), trainer)
            register_spread(trainer, "post_steps", offer, count)
        if is_search and not (config.evolve or rate.is_return):
            trainer.register_op("finish", rate_now)
        if is_search:
            lost = f"This run was not rated by {rated_by}. One rated by a lambda cannot be resumed."
            self._metadata.add("judge", rated_by, lost)


def _offer(best: BestPolicy, trainer: Trainer) -> None:
    """A rating has just set the scores."""
    members = {each.id: each for each in trainer.population}
    finite = trainer.population.finite()
    scores = {id_: each.score for id_, each in members.items() if finite[each.index]}
    best.offer(scores, trainer.collected_frames, lambda id_: members[id_].module())


def _function(config: OfflineSettings) -> PolicyFunction | None:
    return None if config.fitness_function is None else PolicyFunction(config.fitness_function)


def fitness(config: OfflineSettings, trainer: Trainer) -> Fitness:
    if (function := _function(config)) is not None:
        return FunctionFitness(function)
    return EpisodeFitness(config.fitness_episodes, charged=config.population > 1)


def closing_figures(config: OfflineSettings, trainer: Trainer) -> Figures:
    """With `seeds`, means over the agents."""
    feed: Any = trainer.collector
    members, figures = reported_members(config, trainer), dict(feed.figures)
    means, infos = None, None
    if (function := _function(config)) is not None:
        means = {member.id: fmean(function.of(member)) for member in members}
        figures["fitness"] = fmean(means.values())
    if feed.has_env:
        returns, infos = play_closing(trainer, config.eval_episodes, members)
        means = {member: fmean(own) for member, own in returns.items()}
        figures |= {"env": feed.env.name, "episodes": config.eval_episodes}
    return figures if means is None else figures | mean_returns(config, trainer, means, infos)


def evaluate(
    config: OfflineSettings, directory: Path, *, episodes: int | None, seed: int, env: str | None
) -> Figures | None:
    """Episodes are played if there is an env. Otherwise the mean fitness stands for the return."""
    if env is not None or read_manifest(directory)["env"]:
        return None
    if (function := _function(config)) is None:
        raise UsageError(f"The run in {directory} has no env to play in. Name one with --env.")
    samples = function(load_policy(directory))
    return {"mean_return": fmean(samples), "fitness_function": function.name}


RATING: dict[str, Any] = {
    "fitness": fitness,
    "closing_figures": closing_figures,
    "evaluate": evaluate,
}
"""The arguments of `register_recipe` that say how an offline learner is rated."""
