"""Reinforcement learning on HPC clusters, with nothing but MPI."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hpcrl.runtime.store.models import Agent

__version__ = "0.1.0"
__all__ = ["load"]


def load(run: str | os.PathLike[str], task: str | None = None) -> Agent:
    """Return the agent in a run directory (its best model) or in one `.h5` file. Needs no MPI."""
    from hpcrl.runtime.store.models import load_agent, read_model  # Late, so that signals are caught first.

    return load_agent(read_model(run), task)
