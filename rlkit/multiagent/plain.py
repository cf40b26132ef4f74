"""One member's policies, with no member dimension."""

from collections.abc import Collection, Mapping
from typing import Any

from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn

from rlkit.collectors.player import Player
from rlkit.errors import UsageError, suggest
from rlkit.modules.plain import PlainPolicy
from rlkit.multiagent.agent_ids import as_stored, id_from_json, id_to_json


class PlainTeam(nn.Module):
    """One team's policies, each as a plain torch module.

    Attributes:
        policies: By name.
        agents: Those of each policy.
        trained: The policies whose agents' returns count.
        seats: Who plays together, if the game is competitive.
    """

    def __init__(
        self,
        policies: Mapping[str, nn.Module],
        agents: Mapping[str, list[Any]],
        trained: Collection[str],
        seats: list[list[Any]] | None = None,
    ) -> None:
        super().__init__()
        self.policies: dict[str, Any] = dict(policies)
        self.agents, self.trained, self.seats = dict(agents), list(trained), seats
        self.parts = nn.ModuleList(policies.values())

    @property
    def description(self) -> dict[str, Any] | None:
        """JSON data for `from_description`; None if a policy is a module of the user's own."""
        if not all(type(policy) is PlainPolicy for policy in self.policies.values()):
            return None
        team = [
            {
                "name": name,
                "agents": id_to_json(tuple(self.agents[name])),
                "policy": policy.description,
            }
            for name, policy in self.policies.items()
        ]
        seats = self.seats and [id_to_json(tuple(seat)) for seat in self.seats]
        return {"team": team, "trained": self.trained, "seats": seats}

    def tensordict_module(self) -> TensorDictSequential:
        """A `TensorDictModule` of all policies, with keys grouped by policy as in team batches."""
        parts = []
        for name, policy in self.policies.items():
            own = policy.tensordict_module()
            in_keys, out_keys = ([_in(name, k) for k in ks] for ks in (own.in_keys, own.out_keys))
            parts.append(TensorDictModule(own.module, in_keys, out_keys))
        return TensorDictSequential(*parts)

    @classmethod
    def from_description(cls, data: Mapping[str, Any]) -> "PlainTeam":
        policies = {each["name"]: PlainPolicy(each["policy"]) for each in data["team"]}
        agents = {each["name"]: list(id_from_json(each["agents"])) for each in data["team"]}
        seats = data["seats"] and [list(id_from_json(seat)) for seat in data["seats"]]
        return cls(policies, agents, data["trained"], seats)


def take_ids(team: PlainTeam, agents: Collection[Any]) -> None:
    """Give a loaded team a game's own ids, in place of the stand-ins that were stored for them."""
    own = {as_stored(agent): agent for agent in agents}
    team.agents = {name: [own.get(a, a) for a in group] for name, group in team.agents.items()}
    team.seats = team.seats and [[own.get(a, a) for a in seat] for seat in team.seats]


def _in(group: str, key: str | tuple[str, ...]) -> tuple[str, ...]:
    path = (key,) if isinstance(key, str) else key
    return ("next", group, *path[1:]) if path[0] == "next" else (group, *path)


class Players:
    """A team that acts on a game's own values. Each agent has a memory of its own.

    `players[agent]` is that agent alone, with `reset()` and `act(observation)`.

    Args:
        module: The `module()` of a member that is a team.
    """

    def __init__(self, module: PlainTeam) -> None:
        if not isinstance(module, PlainTeam) or module.description is None:
            raise UsageError(
                "Players needs the module() of a member that is a team, with policies made of "
                "rlkit's own networks."
            )
        self.module = module
        self.players = {
            agent: Player(module.policies[name])
            for name, agents in module.agents.items()
            for agent in agents
        }

    def __getitem__(self, agent: Any) -> Player:
        if (player := self._find(agent)) is None:
            hint = suggest(str(agent), map(str, self.players))
            raise UsageError(f"This team has no policy for {agent!r}. {hint}")
        return player

    def _find(self, agent: Any) -> Player | None:
        return self.players.get(agent) or self.players.get(as_stored(agent))

    def reset(self) -> None:
        """Start an episode."""
        for player in self.players.values():
            player.reset()

    def act(
        self,
        observation: Any,
        agent: Any = None,
        *,
        action_mask: Any = None,
        reward: Any = None,
        sample: bool = False,
    ) -> Any:
        """Actions by agent, for observations by agent. Or one `agent`'s action, for its own.

        Agents that were scripted in training are left out. `action_mask` and `reward`, where they
        are needed, are by agent like the observation. With `sample`, the actions are drawn.
        """
        if agent is not None:
            return self[agent].act(
                observation, action_mask=action_mask, reward=reward, sample=sample
            )
        if isinstance(observation, Mapping) and any(map(self._find, observation)):
            masks, rewards = action_mask or {}, reward or {}
            return {
                agent: self[agent].act(
                    own, action_mask=masks.get(agent), reward=rewards.get(agent), sample=sample
                )
                for agent, own in observation.items()
                if self._find(agent)
            }
        (module, *others), first = self.module.policies.values(), next(iter(self.players))
        if others or (module.state_size and len(self.players) > 1):
            raise UsageError(
                f"act() takes observations by agent, such as {{{first!r}: ...}}, or one "
                f"observation and whose it is: act(observation, {first!r})."
            )
        return self.act(observation, first, action_mask=action_mask, reward=reward, sample=sample)
