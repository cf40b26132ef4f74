"""Rates members by reward per step in an env whose episodes do not end."""

import logging

from rlkit.collectors import Feed
from rlkit.collectors.episodes import EpisodeLog
from rlkit.envs.measure import measure_of
from rlkit.envs.sources import EnvSource
from rlkit.trainers.hook_host import Host

log = logging.getLogger(__name__)

# An env with no known time limit counts as endless if no episode has ended after this many steps,
# or after the smaller number once a fifth of the budget is spent.
ENDLESS_STEPS, ENDLESS_STEPS_LATE = 2000, 100


def played_episodes(trainer: Host) -> EpisodeLog | None:
    """None where batches come from data, or from a collector of the user's own."""
    episodes = getattr(trainer.collector, "episodes", None)
    is_played = isinstance(episodes, EpisodeLog) and not isinstance(trainer.collector, Feed)
    return episodes if is_played else None


def notice_endless_episodes(trainer: Host) -> bool:
    """Have members rated by reward per step if no episode ends. True when that begins."""
    collector, episodes = trainer.collector, played_episodes(trainer)
    if episodes is None or episodes.rates_steps or episodes.has_episodes:
        return False
    steps = collector.member_frames // collector.env.envs_per_member
    enough = ENDLESS_STEPS_LATE if trainer.progress >= 0.2 else ENDLESS_STEPS
    source = getattr(collector.env, "source", None)
    will_end = isinstance(source, EnvSource) and source.has_time_limit
    episodes.rates_steps = steps >= enough and not will_end
    return episodes.rates_steps


def warn_of_endless_episodes(trainer: Host) -> None:
    collector = trainer.collector
    steps = collector.member_frames // collector.env.envs_per_member
    meanwhile = "reward per step stands for the return in logs and ratings"
    if key := measure_of(collector).key:
        meanwhile = f"there is no {key} to go by"
    log.warning(
        f"No episode of {collector.env.name} has ended in {steps:,} steps. Until one does, "
        f"{meanwhile}. If its episodes should end, give the env a time limit."
    )
