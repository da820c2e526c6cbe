"""The encoders that turn observations into features: dense layers, convolutions, and a memory.

This module only names them, and so imports no torch. `inputs` normalises, and `layers` builds them.
"""

from collections.abc import Sequence

from hpcrl.envs.parts import Part, is_picture
from hpcrl.runtime.errors import UsageError

DENSE = "dense"
# Each encoder for pictures, with the shortest side of which its convolutions leave something.
SHORTEST_SIDES = {"board": 3, "grid": 1, "screen": 36, "atari": 36, "elf_atari": 16, "elf_rts": 4}
NAMES = DENSE, *SHORTEST_SIDES
FEWEST_SHADES = 128  # Differences from the mean are halved, which would wipe out a picture of a few labels.


def encoder_for(part: Part) -> str:
    """Return the name of the encoder that suits a part of an observation."""
    if not is_picture(part.space):
        return DENSE
    is_large = min(part.planes_shape[1:]) >= SHORTEST_SIDES["screen"]
    return "screen" if is_large or has_many_planes_last(part) else "grid"


def has_many_planes_last(part: Part) -> bool:
    """Tell whether a part is a screen like [210, 160, 12], whose first axis `Part` takes for the planes.

    Only `screen` turns it round, since stored models of the other encoders go by `Part`.
    """
    if len(part.shape) != 3 or part.has_planes_last or not part.has_bytes:
        return False
    return part.shape[2] < SHORTEST_SIDES["screen"] <= min(part.shape[:2])


def sees_differences(part: Part, name: str) -> bool:
    """Tell whether an encoder can be given a part's bytes less their mean."""
    return name in ("screen", "atari") and part.has_bytes


def require_picture(part: Part, name: str) -> None:
    """Refuse a part that this encoder's convolutions cannot take."""
    if name == "screen" and has_many_planes_last(part):
        return
    side = SHORTEST_SIDES[name]
    if len(part.shape) not in (2, 3, 4) or min(part.planes_shape[1:]) < side:
        raise UsageError(
            f"model.name={name} needs observations of planes at least {side} by {side}, and the "
            f"environment's are {list(part.shape)}. Use model.name=auto."
        )


def normalisation_sizes(
    parts: Sequence[Part], names: Sequence[str], *, standardises: bool, subtracts_mean: bool = False
) -> list[int]:
    """Return the entries of each part's shift and scale: one for each number, one for each plane, or none.

    subtracts_mean: a screen is seen less its mean. Other pictures of bytes need nothing.
    """
    sizes = []
    for part, name in zip(parts, names, strict=True):
        has_shades = part.has_bytes and part.space.high.max() >= FEWEST_SHADES
        if name == DENSE or (sees_differences(part, name) and has_shades and subtracts_mean):
            sizes.append(part.size)
        else:
            require_picture(part, name)
            has_flags = name == "board" and part.space.low.min() == 0 and part.space.high.max() == 1
            has_units = not (part.has_bytes or has_flags)
            sizes.append(part.planes_shape[0] if standardises and has_units else 0)
    return sizes
