"""Testing a symmetry on random games, and finding those of a board by the same test.

OpenSpiel does not state its games' symmetries. So each turn and reflection that keeps the start is tried, and
is kept if observations, legal moves, movers and results agree throughout. Tic-tac-toe and Go get 8, Othello 4
and Connect Four 2. Hex gets none, since its half turn also exchanges planes.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from hpcrl.alphazero.games.rules.base import Position, Rules, Symmetry, outcome_of, sample_games

MOST_UNSEEN = 0.1  # The share of actions that may never be legal in the sample, and are taken to stay put.


def keeps_the_start(rules: Rules, order: NDArray[np.int64]) -> bool:
    first = rules.observe(rules.start(), 0)
    return np.array_equal(first, first[order])


def counterexample(rules: Rules, symmetry: Symmetry) -> list[int] | None:
    """Return moves whose images do not lead to the image of their position, if the sample has any."""
    images = np.argsort(symmetry.actions).tolist()
    for moves in sample_games(rules):
        position = image = rules.start()
        for count, move in enumerate(moves):
            if not _is_image(rules, position, image, symmetry.observation, images):
                return moves[:count]
            position, image = position.child(move), image.child(images[move])
        if not _is_image(rules, position, image, symmetry.observation, images):
            return moves
    return None


def find_symmetries(rules: Rules) -> list[Symmetry]:
    """Return the turns and reflections of the board that keep the start, and hold in all random games."""
    found = []
    for order in _turns(rules.shape):
        actions = _matching_actions(rules, order) if keeps_the_start(rules, order) else None
        if actions is not None and counterexample(rules, Symmetry(order, actions)) is None:
            found.append(Symmetry(order, actions))
    return found


def _turns(shape: tuple[int, ...]) -> Iterator[NDArray[np.int64]]:
    if len(shape) != 3:
        return
    numbers = np.arange(math.prod(shape)).reshape(shape)
    for planes in (numbers, numbers[:, :, ::-1]):
        for quarters in range(4):
            turned = np.rot90(planes, quarters, axes=(1, 2))
            if turned.shape == shape and not np.array_equal(turned, numbers):
                yield turned.ravel()


def _is_image(
    rules: Rules, position: Position, image: Position, order: NDArray[np.int64], images: list[int]
) -> bool:
    if position.is_terminal() or image.is_terminal():
        return position.is_terminal() == image.is_terminal() and outcome_of(position) == outcome_of(image)
    player = position.current_player()
    return (
        player == image.current_player()
        and {images[action] for action in position.legal_actions()} == set(image.legal_actions())
        and np.array_equal(rules.observe(position, player)[order], rules.observe(image, player))
    )


def _matching_actions(rules: Rules, order: NDArray[np.int64]) -> NDArray[np.int64] | None:
    """Return `Symmetry.actions`. An action's image is the one that leads to the turned observation."""
    images: dict[int, int] = {}
    for moves in sample_games(rules):
        position = image = rules.start()
        for move in moves:
            legal, legal_images = position.legal_actions(), image.legal_actions()
            if new := [action for action in legal if action not in images]:
                results = {rules.observe(image.child(a), 0).tobytes(): a for a in legal_images}
                for action in new:
                    turned = rules.observe(position.child(action), 0)[order]
                    images[action] = results.get(turned.tobytes(), -1)
            if images[move] not in legal_images:
                return None
            position, image = position.child(move), image.child(images[move])
    if set(images) != set(images.values()) or len(images) < (1 - MOST_UNSEEN) * rules.actions:
        return None
    return np.argsort([images.get(action, action) for action in range(rules.actions)])
