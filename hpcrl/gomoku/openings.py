"""Random first moves, for matches and for self-play."""

import numpy as np

from hpcrl.gomoku.board.rules import Rules

FEWEST_STONES, MOST_STONES = 2, 6
SMALLEST_AREA, LARGEST_AREA = 4, 9  # The side of the square that a candidate's stones lie in.


def random_opening(rules: Rules, rng: np.random.Generator) -> list[int]:
    """Return a stone of each colour, anywhere but on the edge: the centre would favour black too much."""
    inner = np.arange(rules.area).reshape(rules.height, rules.width)[1:-1, 1:-1]
    return rng.choice(inner.ravel(), FEWEST_STONES, replace=False).tolist()


def local_opening(rules: Rules, rng: np.random.Generator) -> list[int]:
    """Return a few stones in one square area anywhere on the board. They are too few to make a four."""
    side = min(int(rng.integers(SMALLEST_AREA, LARGEST_AREA + 1)), rules.width, rules.height)
    top, left = rng.integers([rules.height - side + 1, rules.width - side + 1])
    count = rng.integers(FEWEST_STONES, min(MOST_STONES, 2 * (rules.connect - 2)) + 1)
    rows, columns = np.divmod(rng.permutation(side * side)[:count], side)
    return ((top + rows) * rules.width + left + columns).tolist()
