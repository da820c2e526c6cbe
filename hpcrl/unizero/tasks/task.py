"""A task's observations and actions as the model sees them.

The model takes any action as D float32s: the number of a discrete one, or a continuous one within +-1.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray

from hpcrl.envs.parts import Space, has_planes_last
from hpcrl.envs.spaces import Spaces
from hpcrl.nn.arrays import Floats
from hpcrl.runtime.errors import UsageError

SMALLEST_IMAGE = 8  # The encoders' stride.


class Background(NamedTuple):
    """What stands still in a task's images."""

    image: Floats  # [colours, height, width]
    seen_rows: Floats  # [height]: 1 for a row that keypoints look at, and 0 for one that they ignore.


@dataclass(frozen=True, eq=False)
class Task:
    """An id and its spaces. Observations that are not images are flattened.

    planes_last: the environment's images are [height, width, colours].
    background: only sets up a keypoint encoder, whose weights then hold it.
    """

    id: str
    spaces: Spaces
    planes_last: bool = False
    background: Background | None = None

    @classmethod
    def of(cls, name: str, observations: Space, actions: Space, *, masked: bool = False) -> Self:
        is_continuous = (
            isinstance(actions, Box) and actions.is_bounded() and np.issubdtype(actions.dtype, np.floating)
        )
        if not (is_continuous or isinstance(actions, Discrete)):
            raise UsageError(
                f"{name} has the actions {actions}, and UniZero takes Discrete ones or a bounded Box of "
                "floats. Wrap it, or use hpcrl actor_critic or hpcrl ncnes, which take any actions."
            )
        shape = observations.shape if isinstance(observations, Box) else ()
        is_image = observations.dtype == np.uint8 and len(shape) == 3 and sorted(shape)[1] >= SMALLEST_IMAGE
        spaces = Spaces(observations, actions, flatten=not is_image, masked=masked)
        return cls(name, spaces, planes_last=is_image and has_planes_last(shape))

    @property
    def is_image(self) -> bool:
        return not self.spaces.flatten

    @property
    def board_shape(self) -> tuple[int, ...] | None:
        """The height, width and planes of observations that have them and are not images."""
        space = self.spaces.observation
        is_board = isinstance(space, Box) and len(space.shape) == 3 and not self.is_image
        return space.shape if is_board else None

    @functools.cached_property
    def observation_shape(self) -> tuple[int, ...]:
        """A vector, or an image with its channels first."""
        shape = self.spaces.input_shape
        return (shape[2], *shape[:2]) if self.planes_last else shape

    @functools.cached_property
    def choices(self) -> int:
        """The number of discrete actions, or 0 if they are continuous."""
        return self.spaces.outputs if isinstance(self.spaces.action, Discrete) else 0

    @functools.cached_property
    def action_width(self) -> int:
        return 1 if self.choices else self.spaces.outputs

    def model_inputs(self, encoded: NDArray[Any]) -> NDArray[Any]:
        """Return what `Spaces.encode` gave as [B, *observation_shape]."""
        return encoded.transpose(0, 3, 1, 2) if self.planes_last else encoded

    def decodable(self, actions: Floats) -> NDArray[Any]:
        """Return the model's actions [B, D] as `Spaces.decode` takes them."""
        return actions[:, 0].astype(np.int64) if self.choices else actions

    def random_actions(self, count: int, rng: np.random.Generator) -> Floats:
        if self.choices:
            return rng.integers(self.choices, size=(count, 1)).astype(np.float32)
        return rng.uniform(-1, 1, (count, self.action_width)).astype(np.float32)
