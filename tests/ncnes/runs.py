"""Training in this process or through the real command, and reading what it leaves."""

import numpy as np

import hpcrl
from hpcrl.ncnes.config import NcnesConfig
from hpcrl.runtime.runner.resolve import given_values
from hpcrl.runtime.store import storage
from tests import launch


def train(directory, *words):
    return hpcrl.train("ncnes", given_values(NcnesConfig, [f"run.dir={directory}", *map(str, words)]))


def launch_training(directory, *words, **options):
    return launch.run("hpcrl.ncnes", f"run.dir={directory}", *words, **options)


def last_states(directory):
    roles = storage.read(launch.checkpoints(directory)[-1])["roles"]
    return roles["coordinator"]["0"], roles["evaluator"]["0"]


def outcome(directory):
    """Return all that a run has learned and reported, as bytes."""
    coordinator, evaluator = last_states(directory)
    arrays = evaluator["population"] | storage.read(directory / "best.h5")["model"]["weights"]
    files = {"curve": (directory / "curve.csv").read_bytes(), "totals": coordinator["totals"]}
    return {name: np.asarray(array).tobytes() for name, array in arrays.items()} | files
