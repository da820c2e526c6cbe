"""Training from a program that goes on afterwards, such as a script or a notebook."""

import os
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hpcrl.runtime import catalogue
from hpcrl.runtime.application import Application
from hpcrl.runtime.comm import signals
from hpcrl.runtime.comm.world import connect
from hpcrl.runtime.errors import EXIT_FAULT, EXIT_STOPPED, Fault, UsageError, suggestion
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.runner.experiment import directory_name
from hpcrl.runtime.runner.process_state import restoring_the_process
from hpcrl.runtime.runner.train import train
from hpcrl.runtime.runner.watchdog import Aborted
from hpcrl.runtime.settings.yaml_text import read_mapping
from hpcrl.runtime.store.files import user_path
from hpcrl.runtime.store.rundir import RunDirectory

FileName = str | os.PathLike[str]


def train_and_return(
    name: str | Application, settings: Mapping[str, Any], files: FileName | Sequence[FileName]
) -> Path:
    """See `hpcrl.train`."""
    app = name if isinstance(name, Application) else catalogue.find(name.replace("-", "_"))
    if not app:
        raise UsageError(f"there is no application {name!r}. {suggestion(str(name), catalogue.APPLICATIONS)}")
    if threading.current_thread() is not threading.main_thread():
        raise UsageError("hpcrl.train catches signals, so call it from the main thread.")
    paths = map(user_path, [files] if isinstance(files, str | os.PathLike) else files)
    layers = [resolve.read_settings(app.config, path) for path in paths]
    given = resolve.layered(app.config, [*layers, read_mapping(app.config, settings)])
    directory = user_path(directory_name(app, given)).absolute()
    with restoring_the_process(), signals.borrowed():
        try:
            status = train(app, lambda: given)
        except Aborted as aborted:
            status = aborted.status
        signal = signals.received
    if communicator := connect().communicator:
        communicator.free_subsets()
    if status == EXIT_STOPPED:
        raise KeyboardInterrupt if signal == "SIGINT" else SystemExit(EXIT_STOPPED)
    if status == EXIT_FAULT:
        raise Fault(RunDirectory(directory).status().get("error", "the run failed."))
    return directory
