"""Running one trained policy on raw observations, a step at a time."""

import copy
import logging
import secrets
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Discrete
from torch import Tensor

from rlkit.collectors.acting import map_leaves
from rlkit.envs.masks import flat_mask
from rlkit.envs.observations import ACTION_MASK, Field
from rlkit.envs.spaces import assemble, categories, misfit, name_of, pick
from rlkit.errors import UsageError
from rlkit.modules.outputs import Outputs
from rlkit.modules.plain import PlainPolicy
from rlkit.population.ranges import WHOLE

log = logging.getLogger(__name__)


class Player:
    """Wraps a `PlainPolicy`, and keeps its recurrent state during an episode."""

    def __init__(self, module: PlainPolicy) -> None:
        self.module = module
        self.observation_space, self.action_space = module.observation_space, module.action_space
        self._has_warned = False
        self._generator: torch.Generator | None = None
        self.reset()

    def __deepcopy__(self, memo: dict[int, Any]) -> "Player":
        """A copy with a memory of its own. Acting changes no weight, so those are shared."""
        return copy.copy(self)

    def reset(self, rows: Any = None) -> None:
        """Start an episode, which clears the memory of a policy that has one.

        Args:
            rows: After `act_batch`, the indices or a mask of those that start one; by default all.
        """
        if rows is None:
            self._state: Tensor | None = None
            self._has_acted: bool | np.ndarray = False
        elif isinstance(self._has_acted, np.ndarray):
            goes_on = np.ones(len(self._has_acted), bool)
            try:
                goes_on[rows] = False
            except IndexError as error:
                raise UsageError(f"Those are no rows of the last batch: {error}.") from None
            self._has_acted = self._has_acted & goes_on
            if self._state is not None:
                self._state = self._state.where(torch.from_numpy(goes_on)[:, None], 0)

    def seed(self, seed: int) -> None:
        """Make the actions that it samples from now on repeatable."""
        WHOLE.check("seed", seed)
        self._generator = torch.Generator().manual_seed(seed)

    def act(
        self,
        observation: Any,
        *,
        action_mask: Any = None,
        reward: float | None = None,
        sample: bool = False,
    ) -> Any:
        """The action for one raw observation, as `env.step` takes it.

        Args:
            observation: As the env gave it.
            action_mask: The legal actions, if the env gives them apart from the observation.
            reward: The last step's. Only a policy trained with `previous_reward` needs it.
            sample: Draw the action from a stochastic policy, in place of taking the likeliest.
        """
        chosen = self._step(self._entries(observation, action_mask, None), reward, sample)
        action = self.module.actions.layout.to_env(chosen)[0]
        if isinstance(self.action_space, Discrete):
            return int(action)
        return action if isinstance(action, dict | tuple) else np.asarray(action)

    def act_batch(
        self,
        observations: Any,
        *,
        action_mask: Any = None,
        reward: Any = None,
        sample: bool = False,
    ) -> Any:
        """`act` for several envs. Arguments and actions are batched as in Gymnasium's vector envs.

        Each row has a memory of its own, which `reset(rows)` clears.
        """
        if not (size := self._batch_size(observations)):
            raise UsageError(
                "act_batch() takes one or more observations, stacked on a first dimension. For a "
                "single one, call act()."
            )
        chosen = self._step(self._entries(observations, action_mask, size), reward, sample)
        layout = self.module.actions.layout
        return assemble(layout.space, iter(layout.columns(chosen)).__next__)

    def probabilities(
        self, observation: Any, *, action_mask: Any = None, reward: Any = None
    ) -> Any:
        """A stochastic policy's chance of each discrete action, for an observation or a batch.

        If an action is several choices, it is a list with an array for each. Like `q_values` and
        `value`, it leaves the memory as it is, so call it before `act`.
        """
        each = self._read(Outputs.probabilities, observation, action_mask, reward)
        return each[0] if len(each) == 1 else each

    def q_values(self, observation: Any, *, action_mask: Any = None, reward: Any = None) -> Any:
        """A Q-network's value of each action, or combination of choices; -inf if it is illegal."""
        return self._read(lambda own: [own.q_values()], observation, action_mask, reward)[0]

    def value(self, observation: Any, *, action_mask: Any = None, reward: Any = None) -> Any:
        """The discounted return that its critic or Q-network expects, in the env's own rewards."""
        value = self._read(lambda own: [own.value()], observation, action_mask, reward)[0]
        return value if value.ndim else float(value)

    def _read(
        self, read: Callable[[Outputs], list[Tensor]], observation: Any, mask: Any, reward: Any
    ) -> list[np.ndarray]:
        size = self._batch_size(observation)
        with torch.no_grad():
            results = read(self._outputs(self._entries(observation, mask, size), reward)[0])
        return [each.numpy()[0] if size is None else each.numpy() for each in results]

    @torch.no_grad()
    def _step(self, entries: dict[str, Any], reward: Any, sample: bool) -> np.ndarray:
        outputs, memory = self._outputs(entries, reward)
        if sample and self._generator is None:
            self.seed(secrets.randbits(63))
        action = outputs.sample(self._generator) if sample and self._generator else outputs.best()
        self._state = self.module.next_state(action, memory)
        self._has_acted = np.ones(len(action), bool)
        return action.numpy()

    def _outputs(self, entries: dict[str, Any], reward: Any) -> tuple[Outputs, list[Tensor]]:
        module, tensors, paid = self.module, map_leaves(torch.from_numpy, entries), None
        size = len(module.layout.values(tensors["observation"])[0])
        if (module.state_size or module.takes_reward) and np.any(self._has_acted):
            if (before := np.size(self._has_acted)) != size:
                raise UsageError(
                    f"This policy remembers {before} open episodes, but is given {size} "
                    "observations. Call reset() first."
                )
            paid = self._paid(reward, size) if module.takes_reward else None
        state = self._state if np.any(self._has_acted) else None
        features, memory = module.features(tensors["observation"], state, paid)
        return Outputs(module, features, tensors.get(ACTION_MASK)), memory

    def _paid(self, reward: Any, size: int) -> Tensor:
        if reward is None:
            raise UsageError(
                "This policy takes in the last step's reward: call act(observation, reward=...), "
                "or reset() if an episode begins."
            )
        if len(paid := np.asarray(reward, np.float32).reshape(-1)) != size:
            raise UsageError(f"It takes a reward for each of {size} observations: {reward!r:.80}.")
        return torch.from_numpy(np.where(self._has_acted, paid, np.float32(0)))

    def _batch_size(self, observation: Any) -> int | None:
        """None if it is no batch. Whatever else is wrong with it is for `checked_field` to say."""
        field = self.module.layout.fields[0]
        try:
            shape = np.shape(_picked(observation, field.path))
        except ValueError:
            return None
        return shape[0] if len(shape) == len(field.shape) + 1 else None

    def _entries(self, observation: Any, mask: Any, size: int | None) -> dict[str, Any]:
        """The checked arguments as a batch, in the layout of training batches."""
        layout = self.module.layout
        named = {field.name: checked_field(field, observation, size) for field in layout.fields}
        entries = {"observation": layout.joined(named)}
        if mask is None and layout.holds_mask:
            mask = _picked(observation, (ACTION_MASK,))
        if mask is None and layout.mask_size and not self._has_warned:
            self._has_warned = True
            log.warning(
                "This policy was trained with action masks, and may act illegally without one: "
                'call act(observation, action_mask=info["action_mask"]).'
            )
        if mask is not None:
            entries[ACTION_MASK] = self._checked_mask(mask, size)
        return map_leaves(lambda array: array[None], entries) if size is None else entries

    def _checked_mask(self, mask: Any, size: int | None) -> np.ndarray:
        options = sum(self.module.actions.choices)
        problem = f"The action mask needs {options} entries{' a row' * bool(size)}: {mask!r:.80}."
        try:
            rows = [mask] if size is None else [_row(mask, row) for row in range(size)]
            flat = np.stack([flat_mask(row, self.action_space) != 0 for row in rows])
        except (IndexError, ValueError):
            raise UsageError(problem) from None
        if flat.shape[1] != options:
            raise UsageError(problem)
        return flat[0] if size is None else flat

    @torch.no_grad()
    def choose(self, entries: dict[str, Any], reward: float | np.ndarray) -> np.ndarray:
        """Like `act`, for a batch in the layout of training batches, with a reward for each."""
        tensors, paid = map_leaves(torch.from_numpy, entries), None
        if self.module.takes_reward and np.any(self._has_acted):
            paid = torch.tensor(reward, dtype=torch.float32).reshape(-1)
        action, self._state = self.module.choose(
            tensors["observation"], tensors.get(ACTION_MASK), self._state, paid
        )
        self._has_acted = True
        return action.numpy()


def _row(batch: Any, row: int) -> Any:
    """One row of arrays in dicts and tuples. A list is a batch itself."""
    if isinstance(batch, Mapping):
        return {key: _row(each, row) for key, each in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_row(each, row) for each in batch)
    return None if batch is None else batch[row]


def _picked(observation: Any, path: tuple[str | int, ...]) -> Any:
    try:
        return pick(observation, path)
    except (LookupError, TypeError):
        raise UsageError(
            f"act() takes one observation with the field {name_of(path)!r}, not "
            f"{observation!r:.80}. Note that env.reset() returns (observation, info)."
        ) from None


def checked_field(field: Field, observation: Any, size: int | None = None) -> np.ndarray:
    """The field of one observation, or of a batch of `size`."""
    value, space = _picked(observation, field.path), field.space
    what = f"observation's {field.name!r}" if field.path else "observation"
    try:
        array = np.array(value, field.dtype)
    except (TypeError, ValueError, OverflowError):
        raise UsageError(
            f"act() takes one {what} from {space}, not {value!r:.80}. Note that env.reset() "
            "returns (observation, info)."
        ) from None
    if size is not None and array.shape != (size, *field.shape):
        raise UsageError(f"The {what} needs the shape {(size, *field.shape)}, not {array.shape}.")
    if size is None and array.shape != field.shape:
        raise UsageError(
            f"act() takes one {what} of shape {field.shape}, not {array.shape}. For a batch, call "
            "act_batch()."
        )
    if not np.isfinite(array).all():
        raise UsageError(f"The {what} is NaN or infinite: {value!r:.80}.")
    if field.dtype is not np.float32 and (problem := misfit(value, space)):
        raise UsageError(f"The {what} {problem}.")
    if (counted := categories(space)) is not None:
        index = array.reshape(-1, len(counted[0])) - counted[0]
        if ((index < 0) | (index >= counted[1])).any():
            raise UsageError(f"The {what} {value!r:.80} is not in {space}.")
    return array
