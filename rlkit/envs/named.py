"""Finds the function that makes an env, or that wraps one, by its name `module:name`.

A stored run may name anything and choose its arguments. So an installed package's callable is
taken only if it is plainly about envs.
"""

import ast
import inspect
import sys
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from rlkit.envs.calls import FAILURES, described
from rlkit.errors import UsageError, suggest
from rlkit.user_code import check_callable, import_named, is_installed

FACTORY_NAME = "make_env"


def find_factory(env_id: str) -> Callable[..., Any] | None:
    """The function or class that `module:name` stands for. None if it is an id, or is unknown."""
    path, _, name = env_id.rpartition(":")
    if not path:
        return None
    found = vars(_imported(path, f"env {env_id!r}")).get(name)
    if name in gym.registry or not callable(found):
        return None
    check_callable(found, env_id, "env")
    if is_installed(found) and not _makes_an_env(found, name):
        raise UsageError(
            f"{env_id} is an installed package's, and is not known to make an env. Name an env's "
            f"class, a function called {FACTORY_NAME} or annotated to return an env, or a "
            "function of your own."
        )
    return found


def factories_in(env_id: str) -> list[str]:
    """The names that a module defines itself and that might make an env, for a suggestion."""
    module = sys.modules.get(env_id.rpartition(":")[0])
    members = {} if module is None else vars(module)
    own = members.get("__name__")
    return [k for k, v in members.items() if callable(v) and getattr(v, "__module__", "") == own]


def _makes_an_env(maker: Any, name: str) -> bool:
    if isinstance(maker, type):
        return _is_env_class(maker)
    # Gymnasium's own `make` imports whatever module its argument names.
    if str(getattr(maker, "__module__", "")).partition(".")[0] in ("gymnasium", "rlkit"):
        return False
    try:
        made = inspect.signature(maker, eval_str=True).return_annotation
    except Exception:
        made = None
    return name == FACTORY_NAME or _is_env_class(getattr(made, "__origin__", made))


def _is_env_class(kind: Any) -> bool:
    torchrl = getattr(sys.modules.get("torchrl.envs"), "EnvBase", gym.Env)
    return isinstance(kind, type) and issubclass(kind, (gym.Env, VectorEnv, torchrl))


def find_wrapper(text: str) -> Callable[[Any], Any]:
    """What wraps an env as `module:name` says, or `module:name(ARGUMENTS)` with plain values."""
    path, name, arguments, keywords = split_wrapper(text)
    module = _imported(path, f"wrapper {text!r}")
    if not callable(found := getattr(module, name, None)):
        if path == "__main__":
            raise UsageError(
                f"The wrapper {name} belongs to the script that began the run, so only that script "
                "can use it. One in a module of its own is found from anywhere."
            )
        known = [each for each, value in vars(module).items() if callable(value)]
        raise UsageError(f"{path} has no wrapper {name!r}. {suggest(name, known)}")
    check_callable(found, text, "wrapper")
    if is_installed(found) and not (_is_env_class(found) or _first_parameter(found) == "env"):
        raise UsageError(
            f"{path}:{name} is an installed package's, and is not known to wrap an env. Name a "
            "wrapper's class, a function whose first parameter is env, or a function of your own."
        )
    return lambda env: found(env, *arguments, **keywords)


def split_wrapper(text: str) -> tuple[str, str, list[Any], dict[str, Any]]:
    """Its module, its name, and the arguments that follow the env. Nothing is run."""
    path, _, call = text.strip().partition(":")
    try:
        node = ast.parse(call if "(" in call else f"{call}()", mode="eval").body
        if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)):
            raise ValueError
        if not all(map(str.isidentifier, path.split("."))) or path.endswith(".py"):
            raise ValueError
        keywords = {str(each.arg): ast.literal_eval(each.value) for each in node.keywords}
        return path, node.func.id, [*map(ast.literal_eval, node.args)], keywords
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise UsageError(
            "A wrapper must be module:name, with any arguments as plain values, such as "
            f"mine:Noisy or gymnasium.wrappers:TimeLimit(max_episode_steps=50), not {text!r:.200}."
        ) from None


def _first_parameter(function: Callable[..., Any]) -> str | None:
    try:
        return next(iter(inspect.signature(function).parameters), None)
    except (TypeError, ValueError):
        return None


def _imported(path: str, what: str) -> Any:
    try:
        return import_named(path)
    except FAILURES as error:
        raise UsageError(f"The module of {what} cannot be imported: {described(error)}.") from error
