"""One interface for stepping PettingZoo's parallel and turn-based environments."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rlkit.collectors.play import MAX_EPISODE_STEPS
from rlkit.envs.calls import close_env, reset_result, step_result
from rlkit.envs.info import Info, Totals, mean_info, numbers_in
from rlkit.envs.observations import ACTION_MASK
from rlkit.multiagent.scripts import Scripted

MOST_SCRIPTED_MOVES = MAX_EPISODE_STEPS
# They only check calls and actions, which costs a third of a small game's step.
CHECKING_WRAPPERS = ("OrderEnforcingWrapper", "AssertOutOfBoundsWrapper", "ClipOutOfBoundsWrapper")


class Seen(NamedTuple):
    """What an agent receives when it is to act, or when its episode ends."""

    observation: Any
    mask: Any
    """The legal actions, if the env gives them; else None."""
    reward: float
    """The sum of its rewards since it last acted."""
    terminated: bool
    truncated: bool
    acts: bool


class Game:
    """One copy of an env. Scripted agents move inside `reset` and `step`, and are not reported.

    If all agents are scripted, `reset` makes no move and each `step` makes one.

    Attributes:
        over: Whether no agent is left.
        returns: What each agent has been paid in this episode.
        moves: The env's steps in this episode.
    """

    def __init__(
        self, env: Any, scripts: Mapping[Any, Scripted], info_totals: Collection[str] = ()
    ) -> None:
        self.env, self.scripts, self._info_totals = env, scripts, info_totals
        self.turn_based = hasattr(env, "agent_iter")
        if self.turn_based:
            self.env = _unchecked(env)
        elif type(env).__name__ == "aec_to_parallel_wrapper":
            env.aec_env = _unchecked(env.aec_env)

    def reset(self, seed: int) -> dict[Any, Seen]:
        self.over, self.moves = False, 0
        self.returns = dict.fromkeys(self.env.possible_agents, 0.0)
        self._last: dict[Any, Any] = {}
        self._ends: dict[Any, Info] = {}
        self._totals: dict[Any, Totals] = {}
        self._held: dict[Any, Seen] | None = None
        self._watched = len(self.scripts) == len(self.returns)
        for index, script in enumerate(self.scripts.values()):
            script.reset(np.random.default_rng([seed, index]))
        if self.turn_based:
            self.env.reset(seed=seed)
            return self._play_scripts(self._next_turn())
        observations, infos = reset_result(self.env.reset(seed=seed))
        return self._play_scripts(self._after_round(observations, {}, {}, {}, infos))

    def step(self, actions: Mapping[Any, Any]) -> dict[Any, Seen]:
        """Take the actions of all agents that are to act, and go on until more are needed."""
        if self.over:
            return {}
        held, self._held = self._held, None
        return self._play_scripts(held or self._move({**actions, **self._scripted}))

    def info(self, agents: Iterable[Any]) -> Info:
        """The numbers in the last `info` of these agents, averaged over those that have each."""
        return mean_info(self._ends[agent] for agent in agents if agent in self._ends)

    def _note(self, agent: Any, info: Any, has_ended: bool) -> None:
        totals = self._totals.get(agent) or Totals(self._info_totals)
        if agent in self._totals:  # Its first info comes before any move of its own.
            totals.add(info)
        self._totals[agent] = totals
        if has_ended:
            self._ends[agent] = numbers_in(info) | self._totals.pop(agent).read()

    def _play_scripts(self, seen: dict[Any, Seen]) -> dict[Any, Seen]:
        reported: dict[Any, Seen] = {}
        for _ in range(MOST_SCRIPTED_MOVES):
            if reported and reported.keys() & seen.keys():
                # An agent is back before its ending was reported. That takes a step of its own.
                self._held = seen
                return reported
            self._scripted, waits = {}, False
            for agent, own in seen.items():
                self.returns[agent] += own.reward
                if agent not in self.scripts:
                    reported[agent], waits = own, waits or own.acts
                elif own.acts:
                    self._scripted[agent] = self.scripts[agent].act(*own[:3])
            self.over = not (waits or self._scripted)
            if waits or self.over or self._watched:
                return reported
            seen = self._move(self._scripted)
        self.over = True
        return reported

    def _move(self, actions: dict[Any, Any]) -> dict[Any, Seen]:
        self.moves += 1
        if not self.turn_based:
            return self._after_round(*step_result(self.env.step(actions)))
        self.env.step(actions[self.env.agent_selection])
        return self._next_turn()

    def _next_turn(self) -> dict[Any, Seen]:
        env, seen = self.env, {}
        while env.agents:
            agent = env.agent_selection
            observation, reward, terminated, truncated, info = env.last()
            if agent in seen:
                raise ValueError(f"{agent} stays in the game after its episode has ended")
            acts = not (terminated or truncated)
            mask = _mask(observation, info)
            seen[agent] = Seen(observation, mask, float(reward), terminated, truncated, acts)
            if self._info_totals or not acts:
                self._note(agent, info, not acts)
            if acts:
                break
            env.step(None)
        return seen

    def _after_round(
        self, observations: Any, rewards: Any, terminations: Any, truncations: Any, infos: Any
    ) -> dict[Any, Seen]:
        present, seen = self.env.agents, {}
        for agent in {**self._last, **dict.fromkeys(present)}:
            terminated, truncated = terminations.get(agent, False), truncations.get(agent, False)
            acts = agent in present and not (terminated or truncated)
            if not acts and agent not in self._last:
                continue  # Its episode ended earlier, and the env still lists it.
            if acts and agent not in observations:
                raise ValueError(f"{agent} is in env.agents, but has no observation")
            # An agent that leaves unannounced is cut off at what it last saw.
            observation = observations[agent] if agent in observations else self._last[agent]
            reward, mask = float(rewards.get(agent, 0)), _mask(observation, infos.get(agent))
            truncated = truncated or not (acts or terminated)
            seen[agent] = Seen(observation, mask, reward, terminated, truncated, acts)
            if self._info_totals or not acts:
                self._note(agent, infos.get(agent), not acts)
        self._last = {agent: own.observation for agent, own in seen.items() if own.acts}
        return seen

    def close(self) -> None:
        close_env(self.env)


def _mask(observation: Any, info: Any) -> Any:
    for holder in observation, info:
        if isinstance(holder, dict) and ACTION_MASK in holder:
            return holder[ACTION_MASK]
    return None


def _unchecked(env: Any) -> Any:
    while type(env).__name__ in CHECKING_WRAPPERS:
        env = env.env
    return env
