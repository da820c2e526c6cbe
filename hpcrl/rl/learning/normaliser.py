"""Keeping a model's normalisation up to date with a run's experience.

A normalisation holds `reward_scale`, and for each part N of an observation that has any: `N.shift`, `N.scale`
and `N.limit`. A network sees `((input - shift) * scale).clip(-limit, limit)`. They have an entry for each
number of a part, or for each plane of a picture.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcrl.envs.parts import Part
from hpcrl.nn.arrays import Weights
from hpcrl.rl.learning.moments import INPUT_LIMIT, PretrainedScaling, RunningMeanStd
from hpcrl.runtime.comm.group import Group
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import Loop

REWARD_SCALE = "reward_scale"


def initial_normalisation(parts: Sequence[Part], sizes: Sequence[int], *, standardises: bool) -> Weights:
    """Return a normalisation that changes nothing yet, but for making bytes fractions of their bound.

    sizes: the entries for each part, which may be 0.
    """
    normalisation = {REWARD_SCALE: np.ones(1, np.float32)}
    for number, (part, size) in enumerate(zip(parts, sizes, strict=True)):
        if size:
            normalisation |= {
                f"{number}.shift": np.zeros(size, np.float32),
                f"{number}.scale": np.full(size, 1 if standardises else part.byte_scale, np.float32),
                f"{number}.limit": np.array([INPUT_LIMIT if standardises else np.inf], np.float32),
            }
    return normalisation


class Normaliser:
    """Follows one task's observations and rewards, and writes into `normalisation`'s arrays in place.

    Its sums are one vector, so that one all-reduce merges those of several trainers.

    saved: a `state()` to go on from.
    is_pretrained: the weights were made for the normalisation as it is, which stands while it suits.
    """

    def __init__(
        self, normalisation: Weights, parts: Sequence[Part], saved: Tree | None, *, is_pretrained: bool
    ) -> None:
        self._normalisation = normalisation
        self._parts = {
            number: part for number, part in enumerate(parts) if f"{number}.shift" in normalisation
        }
        self._ends = np.cumsum([len(normalisation[f"{number}.shift"]) for number in self._parts], dtype=int)
        inputs = int(self._ends[-1]) if self._parts else 0
        self._own = np.zeros(2 + 3 * inputs)
        self._merged = saved["moments"] if saved else np.zeros_like(self._own)
        self._pretrained = (
            PretrainedScaling(saved["pretrained"]) if saved else PretrainedScaling.empty(inputs)
        )
        if is_pretrained and not saved:
            reward_scale = normalisation[REWARD_SCALE].item()
            self._pretrained = PretrainedScaling.of(
                self._joined("shift"), self._joined("scale"), reward_scale
            )

    def add_observations(self, parts: Sequence[NDArray[Any]]) -> None:
        """Add each part of some observations, as `Spaces.split` gives them: [N, *part.shape]."""
        moments = np.split(self._own[2:].reshape(3, -1), self._ends[:-1], 1)
        for (number, part), own in zip(self._parts.items(), moments, strict=False):
            samples = parts[number]
            if own.shape[1] < part.size:
                samples = np.moveaxis(part.as_planes(samples), 1, -1)
            RunningMeanStd(own).update(samples.reshape(-1, own.shape[1]))

    def add_rewards(self, moments: NDArray[np.float64]) -> None:
        """Add the `size_moments` of rewards, or of the returns that they make."""
        self._own[:2] += moments

    def merge(self, group: Group) -> Loop:
        """Give all trainers the statistics of all. A lone one calls this too, with a group of one."""
        self._merged = self._merged + (yield from group.sum(self._own.copy()))
        self._own[:] = 0
        self._pretrained.drop_far_inputs(RunningMeanStd(self._merged[2:].reshape(3, -1)))

    def scale_rewards(self, size: float = 1.0) -> None:
        """Scale rewards so that what `add_rewards` was told of has this mean size."""
        moments = self._merged[:2] + self._own[:2]
        self._normalisation[REWARD_SCALE][:] = self._pretrained.reward_scale(moments, size)

    def standardise(self, min_variance: float = 0.0) -> None:
        """Standardise by all observations so far. See `RunningMeanStd.shift_and_scale`."""
        statistics = RunningMeanStd((self._merged[2:] + self._own[2:]).reshape(3, -1))
        shift, scale = self._pretrained.shift_and_scale(statistics, min_variance)
        for name, values in ("shift", shift), ("scale", scale):
            for number, own in zip(self._parts, np.split(values, self._ends[:-1]), strict=False):
                self._normalisation[f"{number}.{name}"][:] = own

    def see_all_inputs(self) -> None:
        """For a run that does not `standardise`: end a first model's blindness to its constant inputs."""
        for number in self._parts:
            scale = self._normalisation[f"{number}.scale"]
            scale[scale == 0] = 1

    def state(self) -> Tree:
        """Return what has been merged."""
        return {"moments": self._merged, "pretrained": self._pretrained.values.copy()}

    def _joined(self, name: str) -> NDArray[np.float32]:
        arrays = (self._normalisation[f"{number}.{name}"] for number in self._parts)
        return np.concatenate([np.zeros(0, np.float32), *arrays])
