"""An environment's spaces as a network sees them, and as plain data for a model file."""

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray

from hpcrl.envs.actions import ActionLayout, Decoder, decoder
from hpcrl.envs.parts import Part, Path, Space, is_picture, leaves, value_at
from hpcrl.runtime.errors import UsageError


@dataclass(frozen=True)
class Spaces:
    """All that a network knows of its environment. Saved with the weights, it lets them load without one.

    flatten: observations are one vector of floats. If not, a Box keeps its shape, bytes stay bytes, and the
        pictures in a Dict or a Tuple are `parts` of their own.
    masked: the environment gives action masks.
    """

    observation: Space
    action: Space
    flatten: bool = True
    masked: bool = False

    @classmethod
    def of(cls, env: Any, *, flatten: bool = True) -> "Spaces":
        """Return the spaces of an environment, or of each one in a vector."""
        if isinstance(env, VectorEnv):
            return cls(env.single_observation_space, env.single_action_space, flatten)
        return cls(env.observation_space, env.action_space, flatten)

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> "Spaces":
        observation, action = (rebuild(json.loads(tree[name])) for name in ("observations", "actions"))
        return cls(observation, action, bool(tree.get("flatten", True)), bool(tree.get("masked")))

    def tree(self) -> dict[str, Any]:
        """Return the spaces as plain data, or refuse those that a network cannot take."""
        return {
            "observations": json.dumps(describe(self.observation, bounds=True)),
            "actions": json.dumps(describe(self.action, bounds=True)),
            "flatten": self.flatten,
            "masked": self.masked,
        }

    @functools.cached_property
    def parts(self) -> tuple[Part, ...]:
        """The inputs of a network: any vector first, then pictures of floats, and then those of bytes."""
        if isinstance(self.observation, spaces.Box) and self.observation.shape and not self.flatten:
            return (Part.of("observations", self.observation),)
        size = sum(spaces.flatdim(space) for _, space in self._vector_leaves)
        pictures = [Part.of(".".join(map(str, path)), space) for path, space in self._pictures]
        name = "other_numbers" if any(picture.name == "vector" for picture in pictures) else "vector"
        vector = [Part(name, spaces.Box(-np.inf, np.inf, (size,), np.float32))] if size else []
        return *vector, *pictures

    @property
    def has_inner_pictures(self) -> bool:
        """Whether a Dict or a Tuple has pictures that are parts of their own."""
        return bool(self._pictures)

    @functools.cached_property
    def input_shape(self) -> tuple[int, ...]:
        """That of one encoded observation. Several parts lie side by side in one row of bytes."""
        return (sum(part.nbytes for part in self.parts),) if len(self.parts) > 1 else self.parts[0].shape

    @functools.cached_property
    def input_type(self) -> type[np.generic]:
        return np.uint8 if len(self.parts) > 1 or self.parts[0].has_bytes else np.float32

    @functools.cached_property
    def layout(self) -> ActionLayout:
        return ActionLayout.of(self.action)

    @property
    def outputs(self) -> int:
        """The width of the rows that `decode` takes."""
        return spaces.flatdim(self.action)

    def encode(self, observations: Sequence[Any]) -> NDArray[Any]:
        """Return B observations, which may be flat already, as a batch [B, *input_shape]."""
        if self._pictures:
            return self._encode_parts(observations)
        if not isinstance(self.observation, spaces.Box) and not self._is_flat(observations[0]):
            observations = [spaces.flatten(self.observation, one) for one in observations]
        return _as_batch(observations, self.parts[0], self.observation.shape, flatten=self.flatten)

    def split(self, batch: NDArray[Any]) -> list[NDArray[Any]]:
        """Return views of each part of encoded observations [..., *input_shape]."""
        if len(self.parts) == 1:
            return [batch]
        ends = np.cumsum([part.nbytes for part in self.parts])
        return [
            columns.view(part.space.dtype).reshape(*batch.shape[:-1], *part.shape)
            for part, columns in zip(self.parts, np.split(batch, ends[:-1], -1), strict=True)
        ]

    def decode(self, actions: NDArray[Any]) -> list[Any]:
        """Return B actions for the environment.

        actions: a network's outputs [B, outputs], where a Box's bounds are -1 and 1 and a choice takes its
            highest output; or for a Discrete space the choices themselves [B], counted from 0.
        """
        if actions.ndim == 1:
            assert isinstance(self.action, spaces.Discrete)
            return (actions + self.action.start).tolist()
        return self._decoder(actions)

    def fits(self, other: "Spaces") -> bool:
        """Tell whether a model with these spaces can be used in an environment with the others."""
        return self._essentials(other) == other._essentials(self)

    def require_same(self, other: "Spaces", *, source: str, fix: str) -> None:
        """Refuse to use a model from `source`, which has these spaces, in an environment with the others."""
        mine, theirs = self._essentials(other), other._essentials(self)
        for name in mine:
            if mine[name] != theirs[name]:
                raise UsageError(
                    f"{source} was trained with the {name} {mine[name]}, and these are {theirs[name]}. {fix}"
                )

    def _essentials(self, other: "Spaces") -> dict[str, str]:
        """Describe what weights depend on. Where one side's observations are flat, only their size counts."""
        kinds = (
            "pictures of bytes " if part.has_bytes and len(part.shape) > 1 else "" for part in self.parts
        )
        observations = ", ".join(
            f"{kind}{list(part.shape)}" for kind, part in zip(kinds, self.parts, strict=True)
        )
        boxes = [one.observation for one in (self, other) if isinstance(one.observation, spaces.Box)]
        if not boxes:
            observations = json.dumps(describe(self.observation, bounds=False))
        elif self.flatten and len(boxes) == 2 and all(len(box.shape) > 1 for box in boxes):
            observations = str(list(boxes[0].shape))
        action = self.action
        if isinstance(action, spaces.Box) and np.issubdtype(action.dtype, np.floating):
            action = Part.of("actions", action).space  # A network gives float32 whatever their precision.
        return {"observations": observations, "actions": json.dumps(describe(action, bounds=True))}

    @functools.cached_property
    def _decoder(self) -> Decoder:
        return decoder(self.action)

    @functools.cached_property
    def _pictures(self) -> list[tuple[Path, Any]]:
        inside = [] if self.flatten else [leaf for leaf in leaves(self.observation) if leaf[0]]
        pictures = [(path, space) for path, space in inside if is_picture(space)]
        return sorted(pictures, key=lambda leaf: leaf[1].dtype == np.uint8)

    @functools.cached_property
    def _vector_leaves(self) -> list[tuple[Path, Space]]:
        return [leaf for leaf in leaves(self.observation) if leaf[0] not in dict(self._pictures)]

    def _is_flat(self, observation: Any) -> bool:
        if not isinstance(observation, np.ndarray):
            return False
        is_dictionary = isinstance(self.observation, spaces.Dict)
        return is_dictionary or observation.shape == self.input_shape != self.observation.shape

    def _encode_parts(self, observations: Sequence[Any]) -> NDArray[Any]:
        columns = [[value_at(one, path) for one in observations] for path, _ in self._pictures]
        if self._vector_leaves:
            flat: Any = (
                [spaces.flatten(s, value_at(one, path)) for path, s in self._vector_leaves]
                for one in observations
            )
            columns.insert(0, [np.concatenate(pieces) for pieces in flat])
        batches = [
            _as_batch(column, part, part.shape) for column, part in zip(columns, self.parts, strict=True)
        ]
        if len(batches) == 1:
            return batches[0]
        return np.concatenate([batch.reshape(len(batch), -1).view(np.uint8) for batch in batches], 1)


def _as_batch(
    values: Sequence[Any], part: Part, own_shape: tuple[int, ...] | None, *, flatten: bool = False
) -> NDArray[Any]:
    batch = np.asarray(values, part.space.dtype)
    shape = batch.shape[1:]
    if flatten or not shape:
        batch = batch.reshape(len(batch), -1)
    if batch.shape[1:] != part.shape:
        raise ValueError(f"an observation has the shape {shape}, where {own_shape or part.shape} is expected")
    return batch


def describe(space: Space, *, bounds: bool) -> list[Any]:
    """Return JSON from which `rebuild` makes the space again."""
    if isinstance(space, spaces.Box):
        limits = [_compact(space.low), _compact(space.high), str(space.dtype)] if bounds else []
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


def _compact(bounds: NDArray[Any]) -> Any:
    """Return a Box's bounds as lists, or as one number if they are all equal."""
    return bounds.flat[0].item() if bounds.size and (bounds == bounds.flat[0]).all() else bounds.tolist()


def rebuild(description: list[Any]) -> Space:
    match description:
        case ["Box", shape]:
            return spaces.Box(-np.inf, np.inf, shape)
        case ["Box", shape, low, high, dtype]:
            return spaces.Box(np.full(shape, low, dtype), np.full(shape, high, dtype), shape, dtype)
        case ["Discrete", count, start]:
            return spaces.Discrete(count, start=start)
        case ["MultiDiscrete", counts, starts]:
            return spaces.MultiDiscrete(counts, start=starts)
        case ["MultiBinary", shape]:
            return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
        case ["Tuple", parts]:
            return spaces.Tuple(map(rebuild, parts))
        case ["Dict", parts]:
            return spaces.Dict([(key, rebuild(part)) for key, part in parts])
    raise UsageError(f"the model names a space that this hpcrl does not know: {description}. Upgrade hpcrl.")
