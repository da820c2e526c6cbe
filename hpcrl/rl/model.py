"""The record that every application stores of a model, and which model a run starts from."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from numpy.typing import NDArray

from hpcrl.envs.spaces import Spaces
from hpcrl.nn.arrays import Weights
from hpcrl.runtime.job import Job
from hpcrl.runtime.settings import RunSettings
from hpcrl.runtime.store.models import read_model
from hpcrl.runtime.store.storage import Tree

NORMALISATION = "normalisation."  # Begins the names of its arrays, where they travel with the weights.
_FIELDS = "spaces", "architecture", "normalisation", "weights"


@dataclass(frozen=True)
class Model:
    """All that is needed to act. A file holds it beside the run's resolved settings.

    tasks: the spaces of each of its tasks.
    architecture: JSON values, from which its application builds the network.
    normalisation: what standardises observations and scales rewards. No gradient changes it.
    notes: whatever else the file says of it, such as its `score`, `steps` and `updates`.
    """

    tasks: Sequence[Spaces]
    architecture: Mapping[str, Any]
    weights: Weights
    normalisation: Weights = field(default_factory=dict)
    notes: Tree = field(default_factory=dict)

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        tasks = [Spaces.from_tree(tree["spaces"][str(number)]) for number in range(len(tree["spaces"]))]
        notes = {name: value for name, value in tree.items() if name not in _FIELDS}
        return cls(tasks, json.loads(tree["architecture"]), tree["weights"], tree["normalisation"], notes)

    def tree(self) -> Tree:
        return self.notes | {
            "spaces": {str(number): spaces.tree() for number, spaces in enumerate(self.tasks)},
            "architecture": json.dumps(self.architecture),
            "normalisation": self.normalisation,
            "weights": self.weights,
        }

    @property
    def spaces(self) -> Spaces:
        """Those of a model that has one task."""
        (spaces,) = self.tasks
        return spaces

    @property
    def arrays(self) -> Weights:
        """The weights and the normalisation in one dictionary, as they are sent to other roles."""
        return joined(self.weights, self.normalisation)

    def with_arrays(self, arrays: Mapping[str, NDArray[Any]]) -> Self:
        return replace(self, **split(arrays))


def joined(weights: Mapping[str, NDArray[Any]], normalisation: Mapping[str, NDArray[Any]]) -> Weights:
    return {**weights, **{NORMALISATION + name: array for name, array in normalisation.items()}}


def split(arrays: Mapping[str, NDArray[Any]]) -> dict[str, Any]:
    """Return the `weights` and the `normalisation` that were `joined`."""
    parts: dict[str, Weights] = {"weights": {}, "normalisation": {}}
    for name, array in arrays.items():
        part = "normalisation" if name.startswith(NORMALISATION) else "weights"
        parts[part][name.removeprefix(NORMALISATION)] = array
    return parts


class Earlier(NamedTuple):
    """The model that a run goes on from, with the words for an error if it does not fit."""

    model: Model
    is_pretrained: bool  # It is that of run.init_from, and not the run's own.
    source: str
    fix: str


def earlier_model(job: Job, run: RunSettings, app: str, role: str = "trainer") -> Earlier | None:
    """Return the model that a role saved in the checkpoint, or else that of run.init_from, or else None."""
    if saved := job.saved(role):
        fix = "Undo the change, or use a new run.dir."
        return Earlier(Model.from_tree(saved[0]["model"]), False, run.dir, fix)
    return pretrained_model(run, app)


def pretrained_model(run: RunSettings, app: str) -> Earlier | None:
    if not run.init_from:
        return None
    model = Model.from_tree(read_model(run.init_from, app).model)
    return Earlier(
        model, True, f"run.init_from={run.init_from}", "Use the settings that it was trained with."
    )
