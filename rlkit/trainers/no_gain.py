"""Warns of a run that ends no better than it began."""

import logging
import math
from statistics import fmean, variance

from rlkit.envs.variation import variation_of
from rlkit.trainers.endless_episodes import played_episodes
from rlkit.trainers.hook_host import HookHost

log = logging.getLogger(__name__)

FEWEST_EPISODES = 8
CLEAR_GAIN = 2.0


def warn_of_no_gain(trainer: HookHost) -> None:
    """Compare the best member's last training episodes with the first ones of its line."""
    if (episodes := played_episodes(trainer)) is None:
        return
    variation = variation_of(trainer.collector)
    if variation.attributes or (variation.tuned and not episodes.measure.key):
        return  # The first episodes and the last may be of different tasks.
    first, last = episodes.first_and_last(trainer.population.best().index)
    if len(first) < FEWEST_EPISODES:
        return
    error = math.sqrt((variance(first) + variance(last)) / len(first))
    if fmean(last) - fmean(first) <= CLEAR_GAIN * error:
        measure = episodes.measure
        began, ends = (measure.value(fmean(scores)) for scores in (first, last))
        verb = f"had {measure.key} at" if measure.key else "returned"
        log.warning(
            f"The run ends no better than it began, within noise: the first {len(first)} training "
            f"episodes {verb} {began:.4g} on average, and the last {ends:.4g}. "
            "Check the reward and what the agent observes, or give it more frames."
        )
