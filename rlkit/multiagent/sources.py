"""Making copies of a PettingZoo env from a name, a factory or an instance."""

import sys
import sysconfig
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym

from rlkit.envs.calls import FAILURES, close_env, closed_after, described
from rlkit.envs.copies import Copies
from rlkit.envs.info import checked_totals
from rlkit.envs.instances import Instance
from rlkit.envs.spaces import leaves
from rlkit.envs.variation import defaults_in
from rlkit.envs.wrappers import Wrapper, Wrappers
from rlkit.errors import RlkitError, UsageError, install_hint
from rlkit.multiagent.game import Game
from rlkit.multiagent.scripts import Scripted
from rlkit.user_code import check_callable, import_named

FACTORY_NAMES = ("env", "parallel_env", "raw_env")


class NotMade(UsageError):
    """A game's module or factory raised."""


class GameSource:
    """Makes copies of a PettingZoo env, given as `module:name`, a factory or an instance."""

    def __init__(
        self,
        env: Any,
        env_kwargs: Mapping[str, Any] | None = None,
        wrappers: Sequence[Wrapper] = (),
        info_totals: Collection[str] = (),
    ) -> None:
        self.info_totals = checked_totals(info_totals)
        self.name = env if isinstance(env, str) else getattr(env, "__name__", type(env).__name__)
        self.kwargs = dict(env_kwargs or {})
        self.is_named = isinstance(env, str)
        self.wrappers = Wrappers(wrappers)
        self.copies = Copies(env.rpartition(":")[0] if self.is_named and not self.wrappers else "")
        self._factory = _find(env) if self.is_named else env
        if _is_pettingzoo(env):
            if self.kwargs:
                raise UsageError(f"env_kwargs cannot reach {self.name}, which is already built.")
            self._factory = Instance(env, self.name)

    def _made(self, **kwargs: Any) -> Any:
        try:
            return self._factory(**{**self.kwargs, **kwargs})
        except RlkitError:
            raise
        except FAILURES as error:
            raise NotMade(f"{self.name} could not be made: {described(error)}") from error

    def make_env(self, **kwargs: Any) -> Any:
        return self._accepted(self._made(**kwargs))

    def _accepted(self, env: Any) -> Any:
        """`env` in its wrappers, if it is a game."""
        if _is_pettingzoo(env):
            with ExitStack() as stack:
                stack.callback(close_env, env)  # Unless it is wrapped.
                env = self.wrappers(env, self.name)
                stack.pop_all()
        if not _is_pettingzoo(env):
            if hasattr(env, "close"):
                close_env(env)
            raise UsageError(f"{self.name} gave {type(env).__name__}, which is no PettingZoo env.")
        if not getattr(env, "possible_agents", None):
            raise UsageError(f"{self.name} must list its possible_agents, to give each a policy.")
        return env

    @contextmanager
    def probe(self) -> Iterator[Game]:
        """A copy to look at, with no scripts. It is closed before any other is opened."""
        env = self._accepted(bare := self._made())
        try:
            yield Game(env, {})
        finally:
            if not (isinstance(self._factory, Instance) and self._factory.put_back(bare)):
                close_env(env)

    def default_arguments(self) -> dict[str, Any]:
        """Those that the game takes if it is given none, as far as they can be told."""
        return defaults_in(self._factory)

    def spaces_with(self, arguments: Mapping[str, Any]) -> Any:
        """Equal for two sets of further arguments if one team can play under both."""
        if isinstance(self._factory, Instance):
            raise UsageError(f"env_kwargs cannot reach {self.name}, which is already built.")
        with closed_after(self.make_env(**arguments)) as env:
            return [
                (agent, _shapes(env.observation_space(agent)), env.action_space(agent))
                for agent in env.possible_agents
            ]

    def make_game(self, scripts: Mapping[Any, Any], /, **kwargs: Any) -> Game:
        env = self.make_env(**kwargs)
        scripted = {name: Scripted(name, each, env) for name, each in scripts.items()}
        return Game(env, scripted, self.info_totals)


def _shapes(space: gym.Space[Any]) -> list[Any]:
    return [(path, leaf.shape) for path, leaf in leaves(space)]


def is_game(env: Any, env_kwargs: Mapping[str, Any] | None = None) -> bool:
    """Whether `env` is, names or makes a PettingZoo env. A factory is called to find out.

    If a `module:name` is no Gymnasium id, an error in importing or calling it is raised.
    """
    if _is_pettingzoo(env):
        return True
    if isinstance(env, str):
        module = env.rpartition(":")[0]
        if module.partition(".")[0] in ("pettingzoo", "mpe2") or module == "rlkit.games":
            return True
    try:
        env = GameSource(env, env_kwargs)._made()
    except NotMade:
        if isinstance(env, str) and env.rpartition(":")[2] not in gym.registry:
            raise
        return False
    except RlkitError:
        return False
    if hasattr(env, "close"):
        close_env(env)
    return _is_pettingzoo(env)


def _is_pettingzoo(env: Any) -> bool:
    package = sys.modules.get("pettingzoo")
    return package is not None and isinstance(env, package.AECEnv | package.ParallelEnv)


def _find(env_id: str) -> Callable[..., Any]:
    """Resolve `module:name` to a class, a function, a registered id or a PettingZoo env module."""
    package, _, name = env_id.rpartition(":")
    if not package:
        raise UsageError(
            f"{env_id} is no PettingZoo env. Name one as module:name, such as "
            "mpe2:simple_spread_v4 or pettingzoo.classic:tictactoe_v3."
        )
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        try:
            module = import_named(package)
            found = _inside(module, name)
        except RlkitError:
            raise
        except FAILURES as error:
            missing = getattr(error, "name", None) in ("pettingzoo", "mpe2", "pygame")
            hint = f" {install_hint('multiagent')}" if missing else ""
            message = f"The env {env_id!r} cannot be imported: {described(error)}.{hint}"
            raise NotMade(message) from error
    if isinstance(found, ModuleType):
        found = getattr(found, "parallel_env", None) or getattr(found, "env", None)
    elif callable(found) and name not in FACTORY_NAMES and not _may_make_a_game(found):
        raise UsageError(
            f"{env_id} is a library's function, not a PettingZoo env. Name an env's class or "
            "module, or a function of your own."
        )
    if callable(found):
        check_callable(found, env_id, "env")
        return found
    raise UsageError(f"Unknown env {env_id!r}: {package} has no PettingZoo env called {name}.")


def _may_make_a_game(maker: Any) -> bool:
    """Whether this is safe to call: a stored run could name anything, even `subprocess.run`."""
    zoo = sys.modules.get("pettingzoo")
    if isinstance(maker, type):
        return zoo is not None and issubclass(maker, zoo.AECEnv | zoo.ParallelEnv)
    module = getattr(getattr(maker, "func", maker), "__module__", None) or ""
    file = getattr(sys.modules.get(module), "__file__", None)
    if module == __name__ or file is None:
        return module in (__name__, "__main__")
    libraries = [sysconfig.get_path(key) for key in ("stdlib", "purelib", "platlib")]
    return not any(map(Path(file).is_relative_to, libraries))


def _inside(module: Any, name: str) -> Any:
    if name in vars(module):
        return vars(module)[name]
    if (zoo := sys.modules.get("pettingzoo")) is not None and hasattr(zoo, "parallel_registry"):
        for kind, registry in ("parallel", zoo.parallel_registry), ("aec", zoo.aec_registry):
            if name in registry:
                return lambda kind=kind, **kwargs: zoo.make(kind, name, **kwargs)
    path = f"{module.__name__}.{name}"
    try:
        return import_named(path)
    except ModuleNotFoundError as error:
        if error.name != path:
            raise
    return None
