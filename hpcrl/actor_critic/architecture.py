"""The choice of a network and its sizes. A model file holds it, so a saved model keeps its own."""

import math
from dataclasses import dataclass

from hpcrl.actor_critic.config import ModelSettings
from hpcrl.envs.parts import has_planes_last
from hpcrl.envs.spaces import Spaces

SMALLEST_SCREEN = 36  # Pixels. The Atari network's convolutions leave nothing of a smaller one.
LARGEST_DENSE_BOARD = 1024  # Inputs. Up to here, dense layers learn more in a second than convolutions.
FEW_INPUTS = 32
WIDTHS = {"dense": 64, "grid": 128, "atari": 512, "elf_atari": 512, "elf_rts": 128}


@dataclass(frozen=True)
class Architecture:
    name: str  # A built-in network's, or module:Class.
    width: int = 0  # Of the dense layers and the memory.
    activation: str = "tanh"  # Of the dense network.
    has_value_trunk: bool = False  # The dense network's value has hidden layers of its own.
    normalised: bool = False
    memory: bool = False
    subtracts_mean: bool = False  # The Atari network sees bytes less their mean.

    @classmethod
    def of(cls, settings: ModelSettings, spaces: Spaces) -> "Architecture":
        """Return what a new model has."""
        name, inputs = settings.name, math.prod(spaces.input_shape)
        if name == "auto":
            name = "dense" if inputs <= LARGEST_DENSE_BOARD else _by_shape(spaces.input_shape)
        has_many_inputs, memory = name == "dense" and inputs > FEW_INPUTS, settings.memory == "gru"
        has_bytes = spaces.observation.dtype == "uint8"
        return cls(
            name,
            width=settings.width or (128 if has_many_inputs else WIDTHS.get(name, 0)),
            activation="relu" if has_many_inputs else "tanh",
            has_value_trunk=settings.value_trunk and name == "dense" and not memory,
            normalised=settings.normalise_observations,
            memory=memory,
            subtracts_mean=settings.normalise_observations and name == "atari" and has_bytes,
        )

    @classmethod
    def of_format_1(cls, name: str, spaces: Spaces) -> "Architecture":
        """Return what `model.name` means in a file that holds no architecture."""
        name = _by_shape(spaces.input_shape) if name == "auto" else name
        return cls(name, WIDTHS.get(name, 0))


def _by_shape(shape: tuple[int, ...]) -> str:
    if len(shape) != 3:
        return "dense"
    sides = shape[:2] if has_planes_last(shape) else shape[1:]
    return "atari" if min(sides) >= SMALLEST_SCREEN else "grid"
