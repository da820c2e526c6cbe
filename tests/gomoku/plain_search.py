"""A slow search with a Python object for each node, written from the papers, to check the kernels against."""

import math

import numpy as np

from hpcrl.gomoku.board.game import Game


class Node:
    def __init__(self, game, network):
        self.game, self.children, self.visits, self.total = game, {}, 0, 0.0
        self.value, self.priors, self.is_end = 0.0, {}, False
        empty = np.flatnonzero(game.stones == 0).tolist()
        threats = [point for point in empty if wins_for_opponent(game, point)]
        if not empty or len(threats) > 1:
            self.is_end, self.value = True, -1.0 * bool(empty)
        elif threats:
            self.priors = {threats[0]: 1.0}
        else:
            logits, self.value = network(game)
            self.priors = dict(zip(empty, softmax(logits[empty].astype(float)), strict=True))
        self.is_forced = len(threats) == 1

    def count(self, move):
        return self.children[move].visits if move in self.children else 0

    def q(self, move):
        return -self.children[move].total / self.children[move].visits

    def completed_scores(self, scale):
        """Return log prior + sigma(completed Q) for each move."""
        visits, mixed = sum(map(self.count, self.children)), self.value
        if visits:
            mean = np.average(
                [self.q(m) for m in self.children], weights=[self.priors[m] for m in self.children]
            )
            mixed = (self.value + visits * mean) / (1 + visits)
        factor = (50 + max(map(self.count, self.priors))) * scale
        return {
            m: math.log(p) + factor * (self.q(m) if self.count(m) else mixed) for m, p in self.priors.items()
        }

    def improved_policy(self, scale):
        return dict(
            zip(self.priors, softmax(np.array(list(self.completed_scores(scale).values()))), strict=True)
        )


def softmax(scores):
    weights = np.exp(scores - scores.max())
    return weights / weights.sum()


def wins_for_opponent(game, point):
    size, connect = game.rules.width, game.rules.connect
    theirs = {divmod(move, size) for move in game.moves[::-1][::2]} | {divmod(point, size)}
    y, x = divmod(point, size)
    return any(
        all((y + k * dy, x + k * dx) in theirs for k in range(first, first + connect))
        for dy, dx in ((0, 1), (1, 0), (1, 1), (1, -1))
        for first in range(1 - connect, 1)
    )


def choose(node, settings):
    if settings.method == "gumbel":
        policy, visits = node.improved_policy(settings.value_scale), sum(map(node.count, node.children))
        return max(policy, key=lambda move: policy[move] - node.count(move) / (1 + visits))
    untried = node.total / max(1, node.visits) if settings.unvisited == "parent" else 0.0

    def score(move):
        bonus = settings.c_puct * node.priors[move] * math.sqrt(node.visits) / (1 + node.count(move))
        return (node.q(move) if node.count(move) else untried) + bonus

    return max(node.priors, key=score)


def simulate(node, network, settings, move=None):
    """Return the value found, for the player to move at `node`."""
    if node.is_end or not (node.visits or node.is_forced):
        value = node.value
    else:
        move = choose(node, settings) if move is None else move
        child = node.children.get(move) or Node(Game(node.game.rules, [*node.game.moves, move]), network)
        value = -simulate(child, network, settings)
        node.children[move] = child
    node.visits += 1
    node.total += value
    return value


def search(root, network, settings, noise):
    """Return the move and the policy."""
    if not root.visits:
        simulate(root, network, settings)
    left, scale = settings.simulations, settings.value_scale
    if settings.method == "puct":
        for _ in range(left):
            simulate(root, network, settings)
        visits = sum(map(root.count, root.children))
        return max(root.children, key=lambda m: (root.count(m), root.q(m))), {
            m: root.count(m) / visits for m in root.priors
        }

    def best_with(visits):
        scores = root.completed_scores(scale)
        return max((m for m in root.priors if root.count(m) == visits), key=lambda m: noise[m] + scores[m])

    considered = min(settings.considered, left, len(root.priors))
    phases, schedule, done = max(1, math.ceil(math.log2(considered))), [], 0
    while len(schedule) < left:
        for _ in range(max(1, left // (phases * considered))):
            schedule += [done] * considered
            done += 1
        considered = max(2, considered // 2) if considered > 1 else 1
    for visits in schedule[:left]:
        simulate(root, network, settings, best_with(visits))
    return best_with(max(map(root.count, root.priors))), root.improved_policy(scale)
