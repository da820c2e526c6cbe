"""An environment's spaces as a network sees them, and as plain data for a model file."""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray

from hpcrl.runtime.errors import UsageError

Space = spaces.Space[Any]
Decoder = Callable[[NDArray[np.float32]], list[Any]]


class Codec(Protocol):
    """Translates between B observations or actions of an environment, and a network's batch."""

    @property
    def action(self) -> Space: ...

    def encode(self, observations: Sequence[Any]) -> NDArray[Any]: ...

    def decode(self, actions: NDArray[Any]) -> list[Any]: ...


@dataclass(frozen=True)
class Spaces:
    """All that a network knows of its environment. Saved with the weights, it lets them load without one."""

    observation: Space
    action: Space
    flatten: bool = True  # If not, a Box's observations keep their shape, and bytes stay bytes.

    @classmethod
    def of(cls, env: Any, *, flatten: bool = True) -> "Spaces":
        """Return the spaces of an environment, or of each one in a vector."""
        if isinstance(env, VectorEnv):
            return cls(env.single_observation_space, env.single_action_space, flatten)
        return cls(env.observation_space, env.action_space, flatten)

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> "Spaces":
        """Return the flattening spaces that `tree()` describes."""
        return cls(rebuild(json.loads(tree["observations"])), rebuild(json.loads(tree["actions"])))

    def tree(self) -> dict[str, str]:
        return {
            "observations": json.dumps(describe(self.observation, bounds=False)),
            "actions": json.dumps(describe(self.action, bounds=True)),
        }

    @functools.cached_property
    def input_shape(self) -> tuple[int, ...]:
        if isinstance(self.observation, spaces.Box) and not self.flatten:
            return self.observation.shape
        return (spaces.flatdim(self.observation),)

    @functools.cached_property
    def input_type(self) -> type[np.generic]:
        return np.uint8 if self.observation.dtype == np.uint8 and not self.flatten else np.float32

    @property
    def outputs(self) -> int:
        """The width of the rows that `decode` takes."""
        return spaces.flatdim(self.action)

    def encode(self, observations: Sequence[Any]) -> NDArray[Any]:
        """Return B observations as a batch [B, *input_shape]. Choices become one-hot."""
        if not isinstance(self.observation, spaces.Box):
            observations = [spaces.flatten(self.observation, one) for one in observations]
        batch = np.asarray(observations, self.input_type)
        shape = batch.shape[1:]
        if self.flatten:
            batch = batch.reshape(len(batch), -1)
        if batch.shape[1:] != self.input_shape:
            expected = self.observation.shape or self.input_shape
            raise ValueError(f"an observation has the shape {shape}, where {expected} is expected")
        return batch

    def decode(self, actions: NDArray[Any]) -> list[Any]:
        """Return B actions for the environment.

        actions: a network's outputs [B, outputs], where a Box's bounds are -1 and 1 and a choice takes its
            highest output; or for a Discrete space the choices themselves [B], counted from 0.
        """
        if actions.ndim == 1:
            assert isinstance(self.action, spaces.Discrete)
            return (actions + self.action.start).tolist()
        return self._decoder(actions)

    def require_same(self, other: "Spaces", *, source: str, fix: str) -> None:
        """Refuse to use a model from `source`, which has these spaces, in an environment with the others."""
        theirs = other.tree()
        for name, mine in self.tree().items():
            if mine != theirs[name]:
                raise UsageError(
                    f"{source} was trained with the {name} {mine}, and these are {theirs[name]}. {fix}"
                )

    @functools.cached_property
    def _decoder(self) -> Decoder:
        return decoder(self.action)


def describe(space: Space, *, bounds: bool) -> list[Any]:
    """Return JSON from which `rebuild` makes the space again. Only actions need a box's bounds."""
    if isinstance(space, spaces.Box):
        limits = [space.low.tolist(), space.high.tolist(), str(space.dtype)] if bounds else []
        return ["Box", list(space.shape), *limits]
    if isinstance(space, spaces.Discrete):
        return ["Discrete", int(space.n), int(space.start)]
    if isinstance(space, spaces.MultiDiscrete):
        return ["MultiDiscrete", space.nvec.tolist(), space.start.tolist()]
    if isinstance(space, spaces.MultiBinary):
        return ["MultiBinary", list(space.shape)]
    if isinstance(space, spaces.Tuple):
        return ["Tuple", [describe(part, bounds=bounds) for part in space.spaces]]
    if isinstance(space, spaces.Dict):
        return ["Dict", [[key, describe(part, bounds=bounds)] for key, part in space.spaces.items()]]
    raise UsageError(
        f"a network cannot take or give a {type(space).__name__} space. Wrap the environment so that it has "
        "Box, Discrete, MultiDiscrete or MultiBinary spaces, or a Tuple or Dict of them."
    )


def rebuild(description: list[Any]) -> Space:
    match description:
        case ["Box", shape]:
            return spaces.Box(-np.inf, np.inf, shape)
        case ["Box", shape, low, high, dtype]:
            return spaces.Box(np.array(low, dtype), np.array(high, dtype), shape, dtype)
        case ["Discrete", count, start]:
            return spaces.Discrete(count, start=start)
        case ["MultiDiscrete", counts, starts]:
            return spaces.MultiDiscrete(counts, start=starts)
        case ["MultiBinary", shape]:
            return spaces.MultiBinary(shape)
        case ["Tuple", parts]:
            return spaces.Tuple(map(rebuild, parts))
        case ["Dict", parts]:
            return spaces.Dict([(key, rebuild(part)) for key, part in parts])
    raise UsageError(f"the model names a space that this hpcrl does not know: {description}. Upgrade hpcrl.")


def application_for(actions: Space) -> str:
    """Return a sentence that names the application which takes these actions."""
    if isinstance(actions, spaces.Discrete):
        return "For these, use hpcrl actor_critic."
    if isinstance(actions, spaces.Box) and np.issubdtype(actions.dtype, np.floating):
        return "For these, use hpcrl robot."
    return "hpcrl ncnes takes MultiDiscrete, MultiBinary and whole numbers, and a Tuple or Dict of spaces."


def has_planes_last(shape: Sequence[int]) -> bool:
    """Tell whether a picture or a board is [height, width, planes], and not [planes, height, width]."""
    first, second, third = shape
    return first == second != third or third <= 4 < first


def box_scaling(space: spaces.Box) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the centre and half width that map -1..1 onto a box; 0 and 1 where it is unbounded."""
    bounded = (space.bounded_below & space.bounded_above).ravel()
    low = np.where(bounded, space.low.ravel(), -1).astype(np.float64)
    high = np.where(bounded, space.high.ravel(), 1).astype(np.float64)
    return (high + low) / 2, (high - low) / 2


def decoder(space: Space) -> Decoder:
    """Return what turns outputs [B, flatdim(space)] into B actions. A choice takes its highest output."""
    if isinstance(space, spaces.Discrete):
        return lambda outputs: (outputs.argmax(axis=1) + space.start).tolist()
    if isinstance(space, spaces.MultiBinary):
        return lambda outputs: list((outputs > 0).astype(space.dtype).reshape(-1, *space.shape))
    if isinstance(space, spaces.Box):
        return _box_decoder(space)
    if isinstance(space, spaces.MultiDiscrete):
        choices = [spaces.Discrete(count) for count in space.nvec.ravel()]
        return _joined(
            choices, lambda parts: (np.reshape(parts, space.shape) + space.start).astype(space.dtype)
        )
    if isinstance(space, spaces.Dict):
        return _joined(list(space.values()), lambda parts: dict(zip(space.keys(), parts, strict=True)))
    assert isinstance(space, spaces.Tuple)
    return _joined(list(space.spaces), tuple)


def _box_decoder(space: spaces.Box) -> Decoder:
    centre, half_width = box_scaling(space)
    whole = not np.issubdtype(space.dtype, np.floating)

    def decode(outputs: NDArray[np.float32]) -> list[Any]:
        values = (centre + half_width * outputs).reshape(-1, *space.shape)
        values = np.clip(values.round() if whole else values, space.low, space.high)
        return list(values.astype(space.dtype))

    return decode


def _joined(parts: list[Any], join: Callable[[tuple[Any, ...]], Any]) -> Decoder:
    decoders = [decoder(part) for part in parts]
    ends = np.cumsum([spaces.flatdim(part) for part in parts])[:-1]

    def decode(outputs: NDArray[np.float32]) -> list[Any]:
        columns = [part(own) for part, own in zip(decoders, np.split(outputs, ends, axis=1), strict=True)]
        return [join(row) for row in zip(*columns, strict=True)]

    return decode
