"""Games in a `SerialPool`: one record per env slot holds what all its agents see."""

from typing import Any

import gymnasium as gym
import numpy as np

from rlkit.envs.adapters import GymStep
from rlkit.envs.checks import Checks
from rlkit.envs.copies import open_more
from rlkit.envs.masks import Masked
from rlkit.envs.observations import ACTION_MASK, ObservationLayout
from rlkit.envs.serial_pool import SerialPool
from rlkit.envs.sources import Layouts
from rlkit.multiagent.game import Game
from rlkit.multiagent.roster import Group

FLAGS = ("terminated", "truncated", "acts", "seen")
UNSEEN = (0, False, False, False, False)


class TeamLayout:
    """The pool's observations and actions, for the agents of all groups in turn.

    A record has each group's observations under `of NAME`, a `reward` and the `FLAGS` per agent,
    and perhaps the env's `state`. A row of actions is all agents' side by side, as floats.

    Attributes:
        places: Each group's slice of the agents.
    """

    is_plain, shape, mask_size, fields = False, (), 0, ()

    def __init__(self, groups: dict[str, Group], state: ObservationLayout | None) -> None:
        self.groups, self.state = groups, state
        self.agents = [agent for group in groups.values() for agent in group.agents]
        columns: list[Any] = [("reward", np.float64, (len(self.agents),))]
        columns += [(flag, np.bool_, (len(self.agents),)) for flag in FLAGS]
        self.places, start = {}, 0
        for name, (agents, (layout, _)) in groups.items():
            columns.append((f"of {name}", layout.dtype, (len(agents), *layout.shape)))
            self.places[name] = slice(start, start := start + len(agents))
        if state is not None:
            columns.append(("state", state.dtype, state.shape))
        self.dtype = np.dtype(columns)

    def to_env(self, rows: np.ndarray) -> list[dict[Any, Any]]:
        """Per env slot, an action for every agent, whether or not it is to act."""
        actions: list[dict[Any, Any]] = [{} for _ in rows]
        start = 0
        for agents, (_, layout) in self.groups.values():
            width = layout.continuous + len(layout.choices)
            own = rows[:, start : start + width * len(agents)].reshape(-1, width)
            start += width * len(agents)
            values = iter(layout.to_env(own[:, 0].astype(int) if layout.is_one_choice else own))
            for slot in actions:
                slot.update(zip(agents, values, strict=False))
        return actions


class GameAsEnv(gym.Env[Any, Any]):
    """A game as a Gymnasium env, which observes what the agents see and any global state."""

    def __init__(self, game: Game, with_state: bool) -> None:
        self._game, self._with_state = game, with_state
        self.attribute_holder = getattr(game.env, "unwrapped", game.env)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self._report(self._game.reset(seed or 0)), {}

    def step(self, action: dict[Any, Any]) -> GymStep:
        game = self._game
        seen = game.step({agent: action[agent] for agent in self._acting})
        over = game.over
        cut_off = over and any(own.truncated for own in seen.values())
        info = game.info(a for a in game.returns if a not in game.scripts) if over else {}
        return self._report(seen), 0.0, over and not cut_off, cut_off, info

    def _report(self, seen: dict[Any, Any]) -> Any:
        self._acting = [agent for agent, own in seen.items() if own.acts]
        return seen, self._game.env.state() if self._with_state else None

    def close(self) -> None:
        self._game.close()


class GamePool(SerialPool):
    """A pool of games. An episode ends when no agent is left; rewards are in the observations."""

    def __init__(self, source: Any, size: int) -> None:
        self._team: TeamLayout = source.layouts.observations
        self._checks = {
            name: Checks(source.name, g.layouts) for name, g in self._team.groups.items()
        }
        if (state := self._team.state) is not None:
            self._state_checks = Checks(f"{source.name}'s state", Layouts(state, source.layouts[1]))
        super().__init__(source, open_more([], source.make, size))

    @property
    def first_game(self) -> Game:
        env = self.first_env
        assert isinstance(env, GameAsEnv)
        return env._game

    def laid_out(self, values: Any, slots: Any = None) -> np.ndarray:
        team, slots = self._team, slots or range(len(values))
        records = np.zeros(len(values), team.dtype)
        table = np.array(
            [
                [(*seen[agent][2:], True) if agent in seen else UNSEEN for agent in team.agents]
                for seen, _ in values
            ],
            float,
        )
        records["reward"] = self.checked(
            "reward", table[..., 0], table.shape[1:2], np.float64, slots
        )
        for column, flag in enumerate(FLAGS, 1):
            records[flag] = table[..., column]
        for name, (agents, (layout, _)) in team.groups.items():
            present = records["seen"][:, team.places[name]]
            rows, columns = (each.tolist() for each in present.nonzero())
            if not rows:
                continue
            seen = [values[row][0][agents[j]] for row, j in zip(rows, columns, strict=True)]
            apart = layout.mask_size and not layout.holds_mask
            raw = [Masked(*own[:2]) if apart else own.observation for own in seen]
            checks = self._checks[name]
            checks.steps = self.steps
            records[f"of {name}"][present] = own = checks.laid_out(raw, [slots[r] for r in rows])
            if layout.mask_size:
                stuck = np.array([each.acts for each in seen]) & ~own[ACTION_MASK].any(1)
                for index in stuck.nonzero()[0].tolist():
                    problem = f"{agents[columns[index]]} is to act, but its mask allows nothing"
                    raise self.failure(problem, slots[rows[index]])
        if team.state is not None:
            self._state_checks.steps = self.steps
            records["state"] = self._state_checks.laid_out([s for _, s in values], slots)
        return records
