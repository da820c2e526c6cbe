"""UniZero's part of a model's record: its tasks, its architecture, and a normalisation for each task."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, flatten_space

from hpcrl.nn.arrays import Weights
from hpcrl.rl.learning.normaliser import initial_normalisation
from hpcrl.rl.model import Model
from hpcrl.runtime.settings.schema import is_fixed, leaves
from hpcrl.unizero.config.model import ModelSettings
from hpcrl.unizero.tasks.task import Task

SHIFT, SCALE = "0.shift", "0.scale"  # A task's vector is the only part of its observations.
WIDEST_REAL_BOUNDS = 256  # Wider ones tend to mean that the designer knew none.


def new_record(
    tasks: Sequence[Task], settings: ModelSettings, weights: Weights, normalisations: Sequence[Weights]
) -> Model:
    architecture = {
        "tasks": [{"id": task.id, "planes_last": task.planes_last} for task in tasks],
        "model": {name: getattr(settings, name) for name, field in leaves(ModelSettings) if is_fixed(field)},
    }
    normalisation = {
        f"task{number}.{name}": array.copy()
        for number, own in enumerate(normalisations)
        for name, array in own.items()
    }
    return Model([task.spaces for task in tasks], architecture, weights, normalisation)


def tasks_of(record: Model) -> list[Task]:
    pairs = zip(record.architecture["tasks"], record.tasks, strict=True)
    return [Task(entry["id"], spaces, entry["planes_last"]) for entry, spaces in pairs]


def normalisations_of(record: Model) -> list[Weights]:
    by_task: list[Weights] = [{} for _ in record.tasks]
    for name, array in record.normalisation.items():
        task, _, own_name = name.partition(".")
        by_task[int(task.removeprefix("task"))][own_name] = array.copy()
    return by_task


def first_normalisation(task: Task, *, subtracts_mean: bool = False) -> Weights:
    """Return the normalisation that brings a vector's bounded inputs to +-2, and leaves all else as it is."""
    size = math.prod(task.observation_shape) if subtracts_mean or not task.is_image else 0
    normalisation = initial_normalisation(task.spaces.parts, [size], standardises=False)
    if size and not task.is_image:
        flat: Any = flatten_space(task.spaces.observation)
        normalisation[SHIFT][:], normalisation[SCALE][:] = _by_bounds(flat)
    return normalisation


def _by_bounds(space: Box) -> tuple[np.ndarray, np.ndarray]:
    low, high = (np.clip(bound.astype(np.float64), -1e9, 1e9) for bound in (space.low, space.high))
    bounded = (high > low) & (high - low <= WIDEST_REAL_BOUNDS)
    return np.where(bounded, (low + high) / 2, 0), 4 / np.where(bounded, high - low, 4)
