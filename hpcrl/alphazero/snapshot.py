"""A network as plain data, which is how roles and commands hand one around."""

import json
from dataclasses import dataclass, field
from typing import Any, Self

from hpcrl.nn.arrays import Weights
from hpcrl.runtime.store.storage import Tree


@dataclass(frozen=True)
class Snapshot:
    """A network after so many updates.

    Its parts are those of `rl.model.Model` without the spaces. Those need gymnasium, which neither a worker
    nor the Gomocup engine should wait for.
    """

    architecture: dict[str, Any]
    weights: Weights
    normalisation: Weights = field(default_factory=dict)
    updates: int = 0

    @classmethod
    def of_model(cls, tree: Tree) -> Self:
        """Return the network of a stored `Model`."""
        return cls(json.loads(tree["architecture"]), tree["weights"], tree["normalisation"], tree["updates"])
