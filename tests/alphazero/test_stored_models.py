"""The record that both board-game applications store, and the same record made from format 1."""

import h5py
import numpy as np
import pytest
import torch

from hpcrl.alphazero.game import load_game
from hpcrl.alphazero.learning.learner import Learner
from hpcrl.alphazero.model import starting_snapshot, stored_model
from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.rl.model import Model
from hpcrl.runtime import catalogue
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.store import storage
from hpcrl.runtime.store.models import read_model
from tests import format1, launch
from tests.gomoku.networks import TRAINED

RUNS = [format1.RUNS / "gomoku", format1.RUNS / "alphazero"]


def config_of(saved):
    return resolve.over_saved(catalogue.find(saved.app).config, saved.settings, {})


@pytest.mark.parametrize("run", [*RUNS, TRAINED], ids=lambda run: run.name)
def test_an_old_model_becomes_the_record_that_its_settings_would_give_today(run):
    saved = read_model(run)
    game = load_game(config_of(saved))
    old, new = Model.from_tree(saved.model), Model.from_tree(stored_model(game, game.networks.new()))
    assert (old.spaces, old.architecture) == (new.spaces, new.architecture)
    assert {name: w.shape for name, w in old.weights.items()} == {
        name: w.shape for name, w in new.weights.items()
    }
    np.testing.assert_equal(old.normalisation, new.normalisation)
    assert old.spaces.observation.contains(game.encoding.inputs([[0]])[0])


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_adams_moments_get_the_names_of_the_weights_that_they_lay_beside(run):
    (path,) = launch.checkpoints(run)
    config = config_of(read_model(path))
    state = storage.read(path)["roles"]["trainer"]["0"]
    restored = Learner.restored(
        load_game(config), state, config.trainer, torch.device("cpu")
    ).optimiser.state()
    with h5py.File(path) as file:
        for moment in ("mean", "square"):
            np.testing.assert_equal(restored[moment], file[f"roles/trainer/0/optimiser/{moment}"][...])


@pytest.mark.parametrize(
    ("run", "change", "advice"),
    [
        (TRAINED, {"network.points": None}, "network.points=0"),
        (TRAINED, {"network.history": 2}, "network.history=1"),
        (RUNS[1], {"network.blocks": 2}, "network.blocks=1"),
        (RUNS[1], {"game.id": "connect_four"}, "Use the game that it was trained on"),
    ],
)
def test_a_run_starts_from_a_model_only_if_the_architecture_fits(run, change, advice):
    saved = read_model(run)

    def started(given):
        config = resolve.new_config(catalogue.find(saved.app), {"run.init_from": str(run), **given})
        return starting_snapshot(load_game(config), config.run)

    np.testing.assert_equal(vars(started({})), vars(Snapshot.of_model(saved.model)) | {"updates": 0})
    with pytest.raises(UsageError, match=advice):
        started(change)


@pytest.mark.parametrize(
    ("given", "rate"),
    [
        ({"network.channels": 8}, 0.06 / 8),
        ({"network.channels": 8, "game.id": "oware"}, 0.25 / 8),
        ({"network.channels": 8, "learning.rate": 0}, 0),
        ({}, None),  # It follows the width as that grows.
    ],
)
def test_a_new_run_stores_the_learning_rate_of_a_fixed_width(given, rate):
    assert resolve.new_config(catalogue.find("alphazero"), given).trainer.learning_rate == rate
