import itertools

import numpy as np
import pytest
from gymnasium.spaces import Box
from numpy.testing import assert_allclose

from hpcrl.runtime.errors import Fault
from hpcrl.search import tree
from hpcrl.unizero.config.model import SearchSettings
from hpcrl.unizero.roles.exploration import RandomActions, draw_by_visits
from hpcrl.unizero.search import descent
from hpcrl.unizero.search.mcts import Context, search
from hpcrl.unizero.tasks.task import Task
from tests.unizero.helpers import CHOOSING

DISCOUNT = 0.9
PUSHING = Task.of("Pushing-v0", Box(-1, 1, (1,)), Box(-1, 1, (1,)))


class PerfectModel:
    """True rewards and endings from `rule(root, actions so far)`, with no opinion on policies or values."""

    def __init__(self, rule, policy_width, value=lambda root, path: 0.0):
        self.rule, self.width, self.value = rule, policy_width, value

    def start(self, context, nodes):
        self.paths = [{0: ()} for _ in context.lengths]
        return self.opinions(0)

    def step(self, leaf, parents, actions):
        for paths, parent, action in zip(self.paths, parents, actions, strict=True):
            paths[leaf] = (*paths[parent], float(action[0]))
        answers = np.float32([self.rule(root, paths[leaf]) for root, paths in enumerate(self.paths)])
        return answers[:, 0].copy(), answers[:, 1].copy(), *self.opinions(leaf)

    def opinions(self, node):
        values = np.float32([self.value(root, paths[node]) for root, paths in enumerate(self.paths)])
        return np.zeros((len(values), self.width), np.float32), values


def run(model, roots, task, simulations, rng=None, **options):
    context = Context(None, None, np.ones(roots, np.int64))
    settings = SearchSettings(**options)
    return search(model, context, task, settings, simulations=simulations, discount=DISCOUNT, rng=rng)


def test_the_scores_of_a_worked_example():
    nodes, priors, scores = np.zeros(3, tree.NODE), np.zeros((3, 3), np.float32), np.empty(3)
    tree.clear_node(nodes, 0)
    priors[0] = 0.5, 0.3, 0.2
    for child, (visits, value) in enumerate([(3, 2.0), (1, 1.0)], 1):
        tree.add_child(nodes, priors, child, 0, child - 1, value, 0.0)
        nodes["visits"][child] = visits
    assert descent.puct_scores(nodes, priors, 0, np.array([1.0, 2.0]), 0.0, scores) == 1.5
    assert_allclose(scores, [1.3126, 0.3751, 1.0001], atol=1e-4)


class Maze:
    """Random trees, three steps deep, in which some branches end early. What follows an end is bait."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        paths = [path for depth in (1, 2, 3) for path in itertools.product(range(3), repeat=depth)]
        self.steps = {path: (rng.normal(), len(path) < 3 and rng.random() > 0.2) for path in paths}

    def worth(self, path):
        """Return the optimal Q of the path's last action, by brute force."""
        reward, goes_on = self.steps[path]
        return reward + (DISCOUNT * self.value(path) if goes_on else 0)

    def value(self, path):
        return 100 if path and not self.steps[path][1] else max(self.worth((*path, a)) for a in range(3))


@pytest.mark.parametrize("method", ["puct", "gumbel"])
@pytest.mark.parametrize(("knows_values", "simulations"), [(False, 400), (True, 40)])
def test_with_a_perfect_model_the_search_finds_the_optimal_action(method, knows_values, simulations):
    mazes = [Maze(seed) for seed in range(40)]
    mazes = [maze for maze in mazes if np.diff(sorted(maze.worth((a,)) for a in range(3)))[-1] > 0.7]
    optimal = [max(range(3), key=lambda a: maze.worth((a,))) for maze in mazes]
    greedy = [max(range(3), key=lambda a: maze.steps[a,][0]) for maze in mazes]
    model = PerfectModel(
        lambda root, path: mazes[root].steps[path],
        3,
        lambda root, path: mazes[root].value(path) if knows_values else 0,
    )
    result = run(model, len(mazes), CHOOSING, simulations, method=method)
    assert result.best.tolist() == result.policies.argmax(1).tolist() == optimal != greedy
    assert_allclose(result.policies.sum(1), 1, atol=1e-5)


@pytest.mark.parametrize("method", ["puct", "gumbel"])
def test_the_sampled_search_takes_the_best_of_its_offers(method):
    aims = np.linspace(-0.8, 0.8, 9)
    model = PerfectModel(lambda root, path: (-abs(path[0] - aims[root]), 0), 2)
    options = {"method": method, "samples": 12, "value_scale": 100, "dirichlet_weight": 0}
    result = run(model, 9, PUSHING, 300, np.random.default_rng(0), **options)
    misses = np.abs(result.sampled_actions[..., 0] - aims[:, None])
    assert_allclose(misses[np.arange(9), result.best], misses.min(1), atol=0.01)
    assert np.abs(result.sampled_actions).max() < 1 and result.sampled_actions.std(1).min() > 0.3


def test_the_chance_of_going_on_discounts_what_follows():
    model = PerfectModel(lambda root, path: (1, [0.5, 0.04][root]), 3, lambda root, path: 10 * len(path))
    assert_allclose(run(model, 2, CHOOSING, 1).searched, [(0 + 1 + DISCOUNT * 0.5 * 10) / 2, (0 + 1) / 2])


@pytest.mark.parametrize("method", ["puct", "gumbel"])
def test_only_exploring_makes_equal_roots_differ(method):
    model = PerfectModel(lambda root, path: (0, 1), 3)
    assert len(set(run(model, 60, CHOOSING, 6, method=method).best)) == 1
    assert len(set(run(model, 60, CHOOSING, 6, np.random.default_rng(0), method=method).best)) == 3


def test_auto_takes_puct_only_where_it_can_visit_each_action_twice():
    assert [SearchSettings(simulations=8).uses_gumbel(n) for n in (0, 4, 5)] == [True, False, True]


def test_ties_are_broken_at_random():
    model = PerfectModel(lambda root, path: (0, 1), 3)
    result = run(model, 600, CHOOSING, 1, np.random.default_rng(0), method="puct", dirichlet_weight=0)
    assert_allclose(result.policies.mean(0), 1 / 3, atol=0.07)


def test_a_non_finite_model_is_a_fault():
    with pytest.raises(Fault, match="non-finite"):
        run(PerfectModel(lambda root, path: (np.nan, 1), 3), 2, CHOOSING, 4)


def test_actions_are_drawn_by_tempered_visits():
    drawn = draw_by_visits(np.tile(np.float32([0.25, 0, 0.75]), (20_000, 1)), 0.5, np.random.default_rng(0))
    assert_allclose(np.bincount(drawn) / 20_000, [0.1, 0, 0.9], atol=0.01)


@pytest.mark.parametrize("hold", [1, 4])
def test_epsilon_is_the_share_of_random_actions_however_long_they_last(hold):
    rng, random = np.random.default_rng(0), RandomActions(PUSHING, 200, hold)
    actions = np.array([random.mix(np.full((200, 1), 2, np.float32), 0.3, rng) for _ in range(300)])
    wild = actions != 2
    assert wild.mean() == pytest.approx(0.3, abs=0.015)
    assert wild.sum() / len(np.unique(actions[wild])) == pytest.approx(hold, rel=0.05)
