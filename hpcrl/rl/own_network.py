"""A torch module of the user's own, which `model.name=module:Class` names."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces as gymnasium_spaces
from torch import Tensor, nn

from hpcrl.envs.parts import Part
from hpcrl.envs.spaces import Spaces
from hpcrl.nn import encoders
from hpcrl.rl.lookup import look_up
from hpcrl.runtime.errors import UsageError

_DEVICE_ERRORS = "CUDA error|CUBLAS_STATUS|CUDNN_STATUS"  # torch raises these as plain RuntimeErrors.


def build(name: str, spaces: Spaces) -> nn.Module:
    """Return Class(observation_space, action_space)."""
    module = look_up("model.name", name, dict.fromkeys(["auto", *encoders.NAMES]))
    if not (isinstance(module, type) and issubclass(module, nn.Module)):
        raise UsageError(f"model.name={name} must be a subclass of torch.nn.Module.")
    return module(_observation_space(spaces), spaces.action)


def inputs(spaces: Spaces, parts: Sequence[Tensor]) -> Tensor | dict[str, Tensor]:
    """Return what the module is called on: one tensor, or a dictionary of an observation's several parts."""
    named = {part.name: tensor for part, tensor in zip(spaces.parts, parts, strict=True)}
    return named if len(parts) > 1 else parts[0]


def blank_parts(spaces: Spaces, device: torch.device) -> list[Tensor]:
    """Return the parts of two observations of zeros."""
    return [
        torch.from_numpy(np.zeros((2, *part.shape), part.space.dtype)).to(device) for part in spaces.parts
    ]


@contextlib.contextmanager
def blame(name: str, spaces: Spaces) -> Iterator[None]:
    """Report an error in building the module, or in its first call, as bad input."""
    try:
        yield
    except (TypeError, AttributeError, RuntimeError) as error:
        if isinstance(error, torch.OutOfMemoryError) or re.search(_DEVICE_ERRORS, str(error)):
            raise  # No fault of the model's, and perhaps over by the next start.
        raise UsageError(
            f"model.name={name} fails on the observations {_observation_space(spaces)} and the actions "
            f"{spaces.action}: {error}. It is built as Model(observation_space, action_space), and called on "
            "a batch of observations."
        ) from error


def _observation_space(spaces: Spaces) -> gymnasium_spaces.Space[Any]:
    if len(spaces.parts) > 1:
        return gymnasium_spaces.Dict([(part.name, part.space) for part in spaces.parts])
    flat: Any = gymnasium_spaces.flatten_space(spaces.observation)
    if flat.shape != spaces.input_shape or spaces.input_type is not np.float32:
        return spaces.parts[0].space
    bounded = Part.of("", flat).space
    return gymnasium_spaces.Box(bounded.low.astype(np.float32), bounded.high.astype(np.float32))
