"""The hook that films the best member as a run goes on."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from rlkit.collectors.play import PolicyAgent, play_episodes
from rlkit.envs import PopulationEnv
from rlkit.envs.copies import copies_of
from rlkit.envs.pool import SEED_LIMIT
from rlkit.envs.serial_pool import SerialPool
from rlkit.multiagent import Team
from rlkit.population import Member
from rlkit.population.ranges import COUNT
from rlkit.runs.manifest import MANIFEST
from rlkit.runs.own_files import own_file
from rlkit.runs.team_playback import check_drawable, play_team
from rlkit.runs.video import draw_without_a_screen, drawable, filming
from rlkit.trainers import Trainer
from rlkit.trainers.held_directory import HeldDirectory
from rlkit.trainers.ordering import move_last
from rlkit.trainers.snapshots import plain_copy


class Video:
    """Films one episode of the best member as `FRAME.mp4`, and of the winner as `final.mp4`.

    The member may be one agent or a team. All episodes have the same seed.
    Their steps are outside the budget, and leave training unchanged.
    Build it before the env, because a simulator chooses how to draw when it is imported.

    Args:
        directory: Where the videos go.
        every_frames: The frames of training between videos.
        env: Where to play, if not in the training env.
        max_episode_steps: Ends an episode that would go on for longer.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        every_frames: int,
        env: PopulationEnv | None = None,
        max_episode_steps: int = 3_000,
    ) -> None:
        COUNT.check("A video's max_episode_steps", max_episode_steps)
        draw_without_a_screen()
        self.directory = Path(directory).expanduser().absolute()
        self.every_frames, self.max_episode_steps, self._env = every_frames, max_episode_steps, env

    def register(self, trainer: Trainer) -> None:
        """Attach it to `trainer`. An env that cannot be drawn is refused now."""
        self._trainer = trainer
        env: Any = self._env or trainer.collector.env
        is_team = isinstance(trainer.collector.policy, Team)
        self._copies = copies_of(env)
        self._copies.make_room()
        self._play = self._prepare_team(env) if is_team else self._prepare_agent(env)
        self._seed = int(trainer.population.new_rng("video").integers(SEED_LIMIT))
        trainer.register_op("post_batch", self._film, every_frames=self.every_frames)
        # Last, so that the winner has been picked.
        final = trainer.register_op("finish", self._film, name="final")
        trainer.register_op("setup", move_last, handle=final)
        self._held: HeldDirectory | None = None
        trainer.register_op("setup", self._hold)
        trainer.register_op("shutdown", self._release)

    def _hold(self) -> None:
        """The videos' directory may not exist yet, so what is followed is the nearest above it."""
        nearest = next(each for each in self.directory.parents if each.exists())
        self._held, self._below = HeldDirectory(nearest), self.directory.relative_to(nearest)

    def _release(self) -> None:
        if self._held is not None:
            self._held.close()
            self.directory, self._held = self._held.path / self._below, None

    def _film(self, name: str | None = None) -> None:
        assert self._held is not None
        name = f"{name or format(self._trainer.collected_frames, '010')}.mp4"
        self._copies.make_room()
        folder = self._held.for_writing() / self._below
        # Only a run keeps a list of the files that are rlkit's own.
        is_in_run = (folder.parent / MANIFEST).exists()
        with (
            own_file(folder.parent, f"{folder.name}/{name}")
            if is_in_run
            else nullcontext(folder / name)
        ) as path:
            self._play(self._trainer.population.best(), path)

    def _prepare_agent(self, env: PopulationEnv) -> Callable[[Member, Path], None]:
        plain_copy(self._trainer.population[0], "A video")
        self._trainer.collector.evaluator(self._env).close()  # It refuses an env with other spaces.
        source = env.source.unvectorized()
        with drawable(source):
            pass

        def film(member: Member, path: Path) -> None:
            agent = PolicyAgent(plain_copy(member, "A video"), replace_nan=True)
            with filming(source, path, source.frame_skip) as filmed:
                pool = SerialPool(source, [filmed])
                play_episodes(agent, pool, [self._seed], max_steps=self.max_episode_steps)

        return film

    def _prepare_team(self, env: Any) -> Callable[[Member, Path], None]:
        games, scripts = env.source.games, env.roster.scripts
        check_drawable(games, scripts)

        def film(member: Member, path: Path) -> None:
            team: Any = member.module().cpu()
            most = self.max_episode_steps
            play_team(
                team, games, scripts, episodes=1, seed=self._seed, video=path, most_moves=most
            )

        return film
