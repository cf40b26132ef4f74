"""What `load_policy` returns."""

from typing import Any

from rlkit.collectors.player import Player
from rlkit.data.columns import Columns
from rlkit.modules.plain import PlainPolicy
from rlkit.multiagent.plain import PlainTeam, Players


class SavedPolicy(Player):
    """A trained agent on the CPU, from `load_policy`: `reset()` it, then `act(observation)`.

    Attributes:
        module: The same from tensors to tensors, with any leading batch dimensions.
        observation_space: That of the env it was trained in.
        action_space: Likewise.
        member: The id of the member that it was.
        score: That member's score, or the best policy's in its evaluation; None if it had none
            yet. With `minimize` it is the number's negative, so a higher one is always better.
        frames: What the run had spent by then.
    """

    def __init__(self, module: PlainPolicy, member: int, score: float | None, frames: int) -> None:
        super().__init__(module)
        self.member, self.score, self.frames = member, score, frames


class SavedTablePolicy(SavedPolicy):
    """The `SavedPolicy` of a bandit's run on a table. It goes from a raw row to a label.

    Attributes:
        columns: Its `encode(row)` gives the observation that `module` takes.
        labels: What each of the module's actions stands for.
    """

    def __init__(self, module: PlainPolicy, member: int, score: float | None, frames: int) -> None:
        super().__init__(module, member, score, frames)
        self.columns = Columns.from_json(module.description["table"]["columns"])
        self.labels: list[str] = module.description["table"]["labels"]

    def act(
        self,
        observation: Any,
        *,
        action_mask: Any = None,
        reward: float | None = None,
        sample: bool = False,
    ) -> str:
        """The label, as the table wrote it, for a row given by column name."""
        encoded = self.columns.encode(observation)
        return self.labels[super().act(encoded, action_mask=action_mask, sample=sample)]


class SavedTeam(Players):
    """A trained team on the CPU, from `load_policy`. `team[agent]` is one agent alone.

    Attributes:
        module: Its `policies` are the torch modules, by the policies' names.
        member: The id of the member that it was.
        score: That member's score; None if it had none yet.
        frames: What the run had spent by then.
    """

    def __init__(self, module: PlainTeam, member: int, score: float | None, frames: int) -> None:
        super().__init__(module)
        self.member, self.score, self.frames = member, score, frames
