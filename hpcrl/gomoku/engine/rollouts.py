"""Pure rollout MCTS: even priors, and random games to the end in place of a network."""

import numpy as np

from hpcrl.gomoku.board.rules import WHITE, Rules, Stones, is_forbidden, mark_legal, wins
from hpcrl.nn.arrays import Floats
from hpcrl.runtime.kernels import int64, kernel
from hpcrl.search import puct, tree
from hpcrl.search.tree import NONE, ROOT, Nodes

C_PUCT = 5.0


@kernel
def _random_game(rules: Rules, board: Stones, ply: int, empty: np.ndarray, rng: np.random.Generator) -> float:
    """Return the result for the player to move. Forbidden moves are not looked for here."""
    count = 0
    for point in range(len(board)):
        empty[count] = point
        count += board[point] == 0
    for played in range(count):
        pick = int(rng.random() * (count - played))
        point, empty[pick] = empty[pick], empty[count - played - 1]
        board[point] = ply + played + 1
        if wins(rules, board, point, (ply + played + 1) & 1):
            return -1.0 if played & 1 else 1.0
    return 0.0


@kernel
def _set_even_priors(nodes: Nodes, priors: Floats, index: int, legal: int, rng: np.random.Generator) -> None:
    for point in range(priors.shape[1]):
        priors[index, point] *= (1 + 1e-3 * rng.random()) / legal  # The jitter breaks ties.
    tree.find_untried(nodes, priors, index)


@kernel
def rollout_move(
    rules: Rules, stones: Stones, ply: int, nodes: Nodes, priors: Floats, rng: np.random.Generator
) -> int:
    """Return the move after one playout for each node but the root."""
    board, empty = stones.copy(), np.empty(len(stones) + 1, np.int64)
    room = np.count_nonzero(stones == 0)
    tree.clear_node(nodes, ROOT)
    legal = mark_legal(rules, board, (ply + 1) & 1, priors[0])
    if not legal:
        return int(np.argmax(stones == 0))
    _set_even_priors(nodes, priors, ROOT, legal, rng)
    for free in range(1, len(nodes)):
        for point in range(len(board)):
            board[point] = stones[point]
        index, depth, is_new = ROOT, ply, False
        while not is_new and not nodes[index].terminal:
            if nodes[index].first_child == NONE and index:  # Most nodes are never visited twice.
                empties = mark_legal(rules, board, WHITE, priors[index])  # Nothing is forbidden to white.
                _set_even_priors(nodes, priors, index, empties, rng)
            point, child = puct.select(nodes, priors, index, C_PUCT, 0.0)
            point = int64(point)
            depth += 1
            is_new = child == NONE
            if is_new:
                child = free
                tree.add_child(nodes, priors, child, index, point, 0.0, -1.0)
                if is_forbidden(rules, board, point, depth & 1):
                    nodes[child].terminal, nodes[child].value = True, 1.0
                elif wins(rules, board, point, depth & 1):
                    nodes[child].terminal, nodes[child].value = True, -1.0
                elif depth - ply == room:
                    nodes[child].terminal = True
            board[point] = depth
            index = child
        if nodes[index].terminal:
            value = np.float64(nodes[index].value)
        else:
            value = np.float64(_random_game(rules, board, depth, empty, rng))
        tree.back_up(nodes, index, value)
    return nodes[puct.root_policy(nodes, np.zeros(len(stones), np.float32))].action
