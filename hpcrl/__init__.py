"""Reinforcement learning on HPC clusters, with nothing but MPI."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from pathlib import Path

    from hpcrl.runtime.application import Application
    from hpcrl.runtime.store.models import Agent

__version__ = "0.2.0"
__all__ = ["load", "train"]


def train(
    app: str | Application,
    settings: Mapping[str, Any] | None = None,
    *,
    files: Sequence[str | os.PathLike[str]] = (),
    callback: Callable[[dict[str, Any]], object] | None = None,
) -> Path:
    """Train an application, or resume its run.dir, and return that directory. All ranks call it.

    settings: dotted keys or nested dictionaries, which win over the YAML `files`.
    callback: is called on the first rank with each new row of metrics. If it returns False, the run stops
        with a checkpoint, and this function returns. An error in it is raised after a checkpoint.

    Bad input raises ValueError, and a fault RuntimeError. A stop signal saves a checkpoint, and then raises
    KeyboardInterrupt for SIGINT, and otherwise SystemExit(75).
    """
    from hpcrl.runtime.runner.library import train_and_return

    return train_and_return(app, settings or {}, files, callback)


def load(run: str | os.PathLike[str], task: str | None = None) -> Agent:
    """Return the agent of a run directory (its best model), an `.h5` file or "pretrained". Needs no MPI."""
    from hpcrl.runtime.store.models import load_agent, read_model  # Late, so that signals are caught first.

    return load_agent(read_model(run), task)
