"""Reinforcement learning on HPC clusters, with nothing but MPI."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hpcrl.runtime.models import Agent

__version__ = "0.1.0"
__all__ = ["load"]


def load(run: str | os.PathLike[str], task: str | None = None) -> Agent:
    """Return the agent in a run directory (its best model) or in one `.h5` file. Needs no MPI."""
    from hpcrl.runtime.models import load_agent  # Late, so that signal handlers are installed before it.

    return load_agent(run, task)
