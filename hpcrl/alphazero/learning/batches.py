"""Batches of stored positions, each under one of the game's symmetries."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hpcrl.alphazero.game import Game
from hpcrl.nn import devices
from hpcrl.rl.device_replay import DeviceReplay
from hpcrl.rl.replay import ReplayBuffer, Rows


class Batch(NamedTuple):
    inputs: Tensor  # [B, ...]
    policies: Tensor  # [B, A]
    illegal: Tensor  # [B, A]: 1 for a move that cannot be played
    results: Tensor  # [B], for the mover


def make_batch(game: Game, rows: Rows, symmetries: NDArray[np.int64]) -> Batch:
    """Return stored positions and their policies, each under the symmetry that `symmetries` [B] picks."""
    inputs, *targets = map(torch.from_numpy, (*game.encoding.examples(rows, symmetries), rows["result"]))
    return Batch(inputs, *(tensor.float() for tensor in targets))


class Batches:
    """Makes batches on a GPU while the network's inputs for the whole window fit there, else on the host."""

    def __init__(self, game: Game, window: ReplayBuffer, device: torch.device) -> None:
        self._game, self._window, self._device = game, window, device
        self._stored: DeviceReplay | None = None
        self._capacity = 0
        self._input_orders, self._action_orders = (
            devices.to_device(orders, device) for orders in game.encoding.permutations()
        )

    def make(self, numbers: NDArray[np.int64], symmetries: NDArray[np.int64]) -> Batch:
        if self._capacity != self._window.capacity:
            self._capacity, self._stored = self._window.capacity, None  # Frees the smaller copy first.
            self._stored = DeviceReplay.if_it_fits(self._window, self._unturned, self._device)
        if not self._stored:
            return make_batch(self._game, self._window.take(numbers), symmetries)
        inputs, policies, illegal, results = self._stored.take(numbers).values()
        chosen = devices.to_device(symmetries, self._device)
        actions = self._action_orders[chosen]
        return Batch(
            inputs.flatten(1).gather(1, self._input_orders[chosen]).view_as(inputs),
            policies.gather(1, actions).float(),
            illegal.gather(1, actions).float(),
            results.float(),
        )

    def _unturned(self, rows: Rows) -> Rows:
        examples = self._game.encoding.examples(rows, np.zeros(len(rows["result"]), np.int64))
        return dict(zip(Batch._fields, (*examples, rows["result"]), strict=True))
