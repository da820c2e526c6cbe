"""A network as the record that every application stores, and the network that a new run starts from."""

import numpy as np
from gymnasium.spaces import Box, Discrete

from hpcrl.alphazero.game import Game
from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.envs.spaces import Spaces
from hpcrl.rl.model import Model, pretrained_model
from hpcrl.runtime.settings import RunSettings
from hpcrl.runtime.store.storage import Tree


def stored_model(game: Game, snapshot: Snapshot) -> Tree:
    """Return the `Model` for best.h5 or a checkpoint. Its observations are the network's inputs."""
    (inputs,) = game.encoding.inputs([[]])
    low, high = (0, 255) if inputs.dtype == np.uint8 else (-np.inf, np.inf)
    observation = Box(low, high, inputs.shape, inputs.dtype)
    spaces = Spaces(observation, Discrete(game.actions), flatten=False, masked=True)
    notes = {"updates": snapshot.updates}
    return Model([spaces], snapshot.architecture, snapshot.weights, snapshot.normalisation, notes).tree()


def starting_snapshot(game: Game, run: RunSettings) -> Snapshot:
    """Return the network of run.init_from, or else a new one. It is the same on every rank."""
    pretrained = pretrained_model(run, game.app)
    if not pretrained:
        return game.networks.new()
    model = pretrained.model
    snapshot = Snapshot(dict(model.architecture), model.weights, model.normalisation)
    game.networks.require_fit(snapshot, pretrained.source)
    return snapshot
