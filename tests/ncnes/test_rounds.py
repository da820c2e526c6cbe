import numpy as np
import pytest

from hpcrl.ncnes.config import NcnesConfig
from hpcrl.ncnes.learning.selection import ModelSelection
from hpcrl.ncnes.roles import rounds
from hpcrl.ncnes.roles.messages import BEST, CHALLENGER, MEAN_POLICY
from hpcrl.runtime.runner.resolve import build


@pytest.mark.parametrize(
    ("mode", "ranks", "busy", "barriers"),
    [
        ("serial", 4, 1, 77),
        ("population", 40, 15, 6),
        ("individual", 1, 1, 77),
        ("individual", 16, 16, 1),
        ("individual", 40, 39, 1),
    ],
)
def test_a_mode_plays_each_episode_once_with_its_own_parallelism(mode, ranks, busy, barriers):
    config = build(NcnesConfig, {"parallel.mode": mode, "evolution.processes": 5, "evolution.samples": 15})
    planned = rounds.Round.of({BEST: 2} | dict.fromkeys(range(75), 1), normalised_inputs=0)
    evaluators = rounds.active_evaluators(config, ranks)
    queue = rounds.WorkQueue(rounds.stages(config, planned), evaluators, batch=1)
    playing, played, most, all_idle = [], [], 0, 0
    while not queue.finished:
        playing += queue.assignments()
        most = max(most, len(playing))
        evaluator, rows = playing.pop(0)
        played += rows.tolist()
        all_idle += not playing
        queue.release(evaluator)
    assert (sorted(played), most, all_idle) == (list(range(77)), busy, barriers)
    assert (0 in evaluators) == (ranks == busy)


def test_a_long_episode_holds_nobody_else_up():
    queue = rounds.WorkQueue([np.arange(10)], [0, 1], batch=1)
    assert [evaluator for evaluator, _ in queue.assignments()] == [0, 1]
    for row in range(2, 10):
        queue.release(1)
        assert [(evaluator, rows.tolist()) for evaluator, rows in queue.assignments()] == [(1, [row])]


def test_a_record_earns_a_test_but_only_a_higher_test_mean_wins():
    selection = ModelSelection()
    assert selection.select({BEST: np.array([10.0, 20.0])}) is None
    assert selection.find_challenger(np.array([[1.0, 2.0], [500.0, 3.0]])) == 2
    assert selection.candidates(1, with_mean=False) == [CHALLENGER]
    assert selection.select({CHALLENGER: np.array([29.0, 1.0])}) is None
    assert selection.find_challenger(np.array([[500.0, 2.0]])) is None
    assert selection.candidates(3, with_mean=True) == [MEAN_POLICY]
    assert selection.select({MEAN_POLICY: np.array([16.0]), BEST: np.array([99.0])}) == MEAN_POLICY
    assert (selection.best_score, selection.training_record) == (16, 500)
