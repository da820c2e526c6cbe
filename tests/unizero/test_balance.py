import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as some
from numpy.testing import assert_allclose

from hpcrl.unizero import scores
from hpcrl.unizero.config.training import CollectSettings, LearningSettings, TaskSettings
from hpcrl.unizero.learning import balance, schedules
from hpcrl.unizero.learning.learner import EntropyBonuses
from tests.unizero.helpers import settings


def test_tasks_are_dealt_in_blocks_and_spare_ranks_share_them():
    assert [len(block) for block in balance.blocks(5, 3)] == [2, 2, 1]
    assert [len(block) for block in balance.blocks(2, 3)] == [1, 1, 0]
    assert [list(team) for team in balance.ranks_of_tasks(5, 3)] == [[0], [0], [1], [1], [2]]
    assert [list(team) for team in balance.ranks_of_tasks(2, 5)] == [[0, 1, 2], [3, 4]]


def test_a_worked_allocation():
    assert balance.allocate([9, 19, 39], 96, 2) == [53, 27, 16]
    assert [balance.allocation_spread(number) for number in (0, 500, 5000)] == [1, 2.5, 4]


@given(some.lists(some.integers(0, 10**6), min_size=1, max_size=9), some.integers(0, 999), some.floats(1, 4))
def test_an_allocation_spends_the_whole_batch_within_its_bounds(episodes, spare, spread):
    total = len(episodes) + spare
    sizes, mean = np.array(balance.allocate(episodes, total, spread)), total / len(episodes)
    assert (
        sizes.sum() == total and sizes.min() >= max(1, int(mean / spread)) and sizes.max() < mean * spread + 1
    )
    assert (np.diff(sizes[np.argsort(episodes, kind="stable")]) <= 1).all()


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        ("rank", {}, (0.3333, 0.5, 0.1667)),
        ("rank", {"reverse": True}, (0.2727, 0.1818, 0.5455)),
        ("rank", {"softmax": True}, (0.2447, 0.0900, 0.6652)),
        ("symlog", {}, (0.3112, 0.5989, 0.0899)),
        ("min_max", {}, (0.0833, 0.9167, 0.01)),
        ("all_time_min_max", {}, (110 / 411, 200 / 411, 101 / 411)),
        ("raw", {}, (10 / 111, 100 / 111, 0.01)),
    ],
)
def test_worked_task_weights(kind, options, expected):
    found = balance.scores_of(np.array([10.0, 100, 1]), kind, (-100, 300))
    assert_allclose(balance.weights_of(found, 1, **options), expected, atol=1e-4)


def test_ties_share_a_rank_and_negative_returns_are_shifted():
    assert balance.scores_of(np.array([5.0, 1, 5]), "rank").tolist() == [2.5, 1, 2.5]
    assert balance.scores_of(np.array([-500.0, -100]), "raw").tolist() == [1, 401]
    assert balance.weights_of(balance.scores_of(np.zeros(2), "min_max"), 1).tolist() == [0.5, 0.5]


def test_weights_wait_for_every_task_and_then_follow_the_temperature():
    weights = balance.TaskWeights(TaskSettings(weigh_by_return=True, weigh_by_latent_loss=True), 2)
    weights.record_returns([-7, np.nan])
    assert weights.at(0).tolist() == [1, 1]
    weights.record_returns([-7, 3])
    for updates, temperature in [(0, 10), (5000, 5.5), (10**6, 1)]:
        first, second = weights.at(updates)
        assert first / second == pytest.approx(2 ** (1 / temperature)) and first + second == pytest.approx(2)
    weights.record_latent_losses([0.9, 0.1])
    assert_allclose(weights.at(10**6), [1.6, 0.4], atol=1e-5)


def test_the_schedules():
    geometric = TaskSettings(temperature_fall="geometric")
    assert schedules.task_temperature(geometric, 5000) == pytest.approx(3.1623, abs=1e-4)
    collect = CollectSettings(temperature_updates=100, epsilon_steps=1000, final_epsilon=0.05)
    assert [schedules.visit_temperature(collect, n) for n in (49, 50, 74, 75)] == [1, 0.5, 0.5, 0.25]
    assert_allclose([schedules.epsilon(collect, "any", n) for n in (0, 500, 9999)], [1, 0.525, 0.05])
    cosine = LearningSettings(rate=2, cosine_updates=90)
    assert_allclose([schedules.learning_rate(cosine, n) for n in (0, 30, 90, 200)], [2, 1.5, 0, 0], atol=1e-9)
    assert [update for update in range(9) if schedules.sweep_is_due(2, 1, update, 8)] == [0, 4, 8]
    assert [(r, u) for r, u in np.ndindex(9, 3) if schedules.sweep_is_due(0.25, r, u, 3)] == [
        (0, 0),
        (4, 0),
        (8, 0),
    ]


def test_the_entropy_bonus_moves_as_torchs_adam_would_and_stays_in_bounds():
    bonuses, logarithms = EntropyBonuses(2), torch.zeros(2, dtype=torch.float64, requires_grad=True)
    adam = torch.optim.Adam([logarithms], 1e-3)
    for excess in np.random.default_rng(0).normal([1, -1], size=(20, 2)):
        logarithms.grad = torch.tensor(excess)
        adam.step()
        bonuses.step(excess)
    assert_allclose(bonuses.logarithms, logarithms.detach())
    for _ in range(7000):
        bonuses.step(np.array([1.0, -1.0]))
    assert_allclose(np.exp(bonuses.logarithms), [0.005, 10])


def test_human_normalised_scores_skip_tasks_without_distinct_baselines():
    names = ["ALE/Pong-v5", "ALE/Boxing-v5", "Acrobot-v1", "MountainCar-v0", "CartPole-v1"]
    baselines = scores.baselines_of(
        settings(f"env.ids=[{','.join(names)}]", "eval.baselines={CartPole-v1: [3, 3]}")
    )
    found = scores.summary(dict(zip(names, [14.6, 48.1, -300, -200, 9], strict=True)), baselines)
    assert found == pytest.approx({"normalised_mean": 5.5 / 3, "normalised_median": 1})


def test_the_best_is_judged_on_one_scale_and_on_all_its_tasks():
    score_history = scores.ScoreHistory({"small": (0, 1)})
    assert score_history.record({"small": 0.1, "large": 0}) and score_history.record(
        {"small": 0.1, "large": 5000}
    )
    assert score_history.record({"small": 0.9, "large": 4000}) and not score_history.record(
        {"small": 0.5, "large": 5000}
    )
    assert not score_history.record({}) and not score_history.record({"small": 0.8})
    assert score_history.best_returns == {"small": 0.9, "large": 4000}
