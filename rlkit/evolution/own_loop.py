"""What stands in for the trainer when evolution runs in a user's own loop."""

from collections.abc import Mapping
from typing import Any

from rlkit.collectors import Collector
from rlkit.errors import UsageError
from rlkit.population.ranges import COUNT
from rlkit.trainers.endless_episodes import notice_endless_episodes, warn_of_endless_episodes
from rlkit.trainers.hook_host import Host, load_own_state, own_state, run_stage
from rlkit.trainers.loop import check_divergence


class OwnLoop(Host):
    """Keeps the budget, and runs the ops that a trainer would run between two batches."""

    def __init__(
        self, collector: Collector, total_frames: int, state: Mapping[str, Any] | None = None
    ) -> None:
        if not hasattr(collector, "episodes"):
            raise UsageError(
                f"Evolution.step needs rlkit's Collector, not a {type(collector).__module__}."
                f"{type(collector).__name__}. For a loop over TorchRL's, use rlkit.interop.evolve."
            )
        super().__init__(collector, total_frames)
        self._member_frames, self._is_set_up = 0, False
        if state is not None:
            self.load_state_dict(state)

    def register_module(self, module_name: str, module: Any) -> None:
        """The user saves each part, so nothing is kept here."""

    def after_batch(self, collector: Collector, total_frames: int) -> bool:
        """Returns whether the run has finished."""
        if collector is not self.collector:
            raise UsageError("Give Evolution.step the same collector at every call.")
        COUNT.check("total_frames", total_frames)
        self.total_frames = total_frames
        if self.finished_frames >= total_frames:
            return True
        if not self._is_set_up:
            self._is_set_up = True
            run_stage(self, "setup")
        taken = collector.member_frames - self._member_frames
        self.collected_frames += taken * self.population.size
        self._member_frames = collector.member_frames
        # The updates are the user's, and are taken to begin when the warm-up ends.
        self.optim_steps += not collector.warming_up
        if notice_endless_episodes(self):
            warn_of_endless_episodes(self)
        check_divergence(self)
        run_stage(self, "post_steps")
        run_stage(self, "post_batch")
        if self.frames_left:
            return False
        run_stage(self, "finish")
        run_stage(self, "shutdown")
        self.finished_frames = total_frames
        return True

    def state_dict(self) -> dict[str, Any]:
        return {"member_frames": self._member_frames, **own_state(self)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._member_frames = state["member_frames"]
        load_own_state(self, state)
