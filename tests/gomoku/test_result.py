"""What a run hands over in best.h5, and what it says of its strength."""

import re
import signal

import numpy as np
import pytest

from hpcrl.alphazero.roles.evaluator import Evaluator
from hpcrl.alphazero.roles.messages import Candidate, Challenger, Chosen, LastCandidate, LastChoice
from hpcrl.alphazero.roles.monitor import Monitor
from hpcrl.gomoku.app import APP
from hpcrl.gomoku.config import GomokuConfig, Network
from hpcrl.gomoku.networks.factory import GomokuNetworks, untrained
from hpcrl.runtime.comm import placement
from hpcrl.runtime.comm.group import Group, finish
from hpcrl.runtime.comm.hardware import Hardware
from hpcrl.runtime.comm.router import Router
from hpcrl.runtime.comm.transport import Transport
from hpcrl.runtime.job import Job, RankContext, Resume
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.store.budget import Counters
from hpcrl.runtime.store.models import read_model
from hpcrl.tools.status import status
from tests import launch
from tests.gomoku.networks import TRAINED, snapshot_in

TINY = "hpcrl.gomoku", "tests/gomoku/tiny.yaml"
STRONG = snapshot_in(TRAINED)
WEAK = untrained(Network(**STRONG.architecture), 0)


def at(updates, snapshot):
    """Return the fields of a message with this network."""
    return vars(snapshot) | {"updates": updates}


class Lone:
    """One real role of a run that starts from a strong model. The test speaks for the others."""

    def __init__(self, kind, directory, *words):
        shape = {f"network.{key}": value for key, value in STRONG.architecture.items()}
        words = f"run.dir={directory}", f"run.init_from={TRAINED}", "run.threads=1", *words
        config = resolve.build(GomokuConfig, shape | resolve.given_values(GomokuConfig, words))
        hardware = [Hardware("here", 1)]
        layout = placement.place(APP.roles, APP.plan(config, hardware), hardware, config.run)
        self.context = RankContext(
            "gomoku", config, layout, Router(Transport(Group()), layout, 0), Resume(), Counters()
        )
        (instance,) = (instance for instance in layout.instances if instance.role == kind.__name__.lower())
        self.job = Job(self.context, instance, Group())
        self.role = kind(self.job, config)
        self.loop, self.metrics = self.role.run(), self.job.metrics.latest

    def tell(self, message):
        self.job.publish(message, to=[self.job.role])

    def work_until(self, metric, steps_a_turn=20_000):
        self.metrics.pop(metric, None)
        for _ in range(5000):
            self.context.counters.steps += steps_a_turn
            next(self.loop)
            if metric in self.metrics:
                return self.metrics[metric]
        pytest.fail(f"{metric} never came")

    def stop(self, last, *, interrupted=False):
        self.context.stopping, self.context.interrupted = True, interrupted
        self.tell(last)
        finish(self.loop)


def test_a_last_network_that_is_weaker_is_not_handed_over_however_short_the_time(tmp_path):
    gate = Lone(Evaluator, tmp_path, "search.solver=false", "gate.simulations=2", "gate.last_seconds=1e-9")
    gate.stop(LastCandidate(**at(500, WEAK)))
    np.testing.assert_equal(vars(snapshot_in(tmp_path)), at(0, STRONG))


@pytest.mark.parametrize("interrupted", [False, True])
def test_best_falls_back_while_training_has_collapsed_and_follows_its_recovery(tmp_path, interrupted):
    gate = Lone(Evaluator, tmp_path, "search.solver=false", "gate.simulations=2", "gate.max_pairs=32")
    gate.tell(Candidate(**at(100, WEAK)))
    assert gate.work_until("gate/score") < 0.2
    gate.tell(Candidate(**at(110, WEAK)))
    next(gate.loop)
    assert gate.role.state()["best"]["updates"] == read_model(tmp_path).model["updates"] == 0
    gate.stop(LastCandidate(**at(120, STRONG)), interrupted=interrupted)
    assert read_model(tmp_path).model["updates"] == gate.metrics["best_updates"] == 120


def test_a_close_test_is_dropped_when_training_has_left_its_candidate_behind(tmp_path):
    gate = Lone(Evaluator, tmp_path, "gate.simulations=1", "gate.pairs=2")
    gate.tell(Candidate(**at(40, STRONG)))
    gate.work_until("best_updates")
    gate.tell(Candidate(**at(400, STRONG)))
    assert gate.work_until("gate/games") == 4
    next(gate.loop)
    state = gate.role.state()
    assert (state["candidate"]["updates"], state["best"]["updates"], state["promotions"]) == (400, 400, 0)


def test_the_first_rating_of_a_strong_model_is_its_level_and_waits_for_no_self_play(tmp_path):
    monitor = Lone(Monitor, tmp_path, "monitor.games=8", "monitor.playouts=20", "monitor.max_playouts=40")
    monitor.tell(Chosen(**at(0, STRONG)))
    assert monitor.work_until("monitor/elo", steps_a_turn=0) > -200 and "monitor/nodes" in monitor.metrics
    monitor.stop(LastChoice(**at(7, STRONG)))
    games = sum(map(int, monitor.metrics["monitor/result"].split()[0].split("-")))
    assert (monitor.metrics["monitor/updates"], games) == (7, 32)


def test_the_last_network_is_rated_however_short_the_time(tmp_path):
    monitor = Lone(Monitor, tmp_path, "monitor.games=8", "monitor.playouts=20", "gate.last_seconds=1e-9")
    monitor.stop(LastChoice(**at(7, STRONG)))
    games = sum(map(int, monitor.metrics["monitor/result"].split()[0].split("-")))
    assert (monitor.metrics["monitor/updates"], games) == (7, 8) and "monitor/nodes" in monitor.metrics


def test_a_larger_network_takes_over_on_its_pooled_matches_and_each_trial_starts_afresh(tmp_path):
    gate = Lone(Evaluator, tmp_path, "search.solver=false", "search.simulations=2", "gate.pairs=1")
    larger = GomokuNetworks(GomokuConfig(network=Network(points=0))).grown(STRONG, 10**6)
    gate.tell(Candidate(**at(0, WEAK)))
    for matches in range(1, 20):
        gate.tell(Challenger(**at(100 + matches, larger), first_update=100))
        assert gate.work_until("gate/larger_score") > 0.5
        if "gate/passing_score" in gate.metrics:
            break
    assert 1 < matches < 10  # One match of eight openings cannot show it.
    del gate.metrics["gate/passing_score"]
    gate.tell(Challenger(**at(900, larger), first_update=900))
    gate.work_until("gate/larger_score")
    assert "gate/passing_score" not in gate.metrics


def test_past_the_top_of_the_ladder_the_monitor_plays_the_runs_earlier_models(tmp_path):
    settings = "monitor.playouts=1", "monitor.max_playouts=1", "monitor.max_nodes=0", "monitor.games=4"
    monitor = Lone(Monitor, tmp_path, *settings, "search.simulations=4")
    monitor.tell(Chosen(**at(10, STRONG)))
    first = monitor.work_until("monitor/elo")
    spread = first - monitor.metrics["monitor/elo_low"]
    monitor.tell(Chosen(**at(20, WEAK)))
    assert monitor.work_until("monitor/elo") < first - 100
    assert monitor.metrics["monitor/opponent_updates"] == 10
    monitor.stop(LastChoice(**at(30, STRONG)))
    assert monitor.metrics["monitor/elo_low"] < first < monitor.metrics["monitor/elo_high"]
    assert monitor.metrics["monitor/elo"] - monitor.metrics["monitor/elo_low"] > spread  # Errors add up.
    closing = APP.result(monitor.context.config, monitor.metrics | {"best_updates": 30, "updates": 30})
    assert "against its own network of update 10." in closing


@pytest.mark.parametrize(
    ("board", "is_rated"), [({}, True), ({"board.size": 8}, False), ({"board.rule": "renju"}, False)]
)
def test_the_closing_lines_say_that_eval_rates_otherwise_and_where_the_opponents_were_rated(board, is_rated):
    config = resolve.build(GomokuConfig, board)
    rating = {"elo": -5, "elo_low": -38, "elo_high": 28, "score": 0.49, "updates": 220}
    metrics = {f"monitor/{name}": value for name, value in rating.items()}
    metrics |= {"monitor/result": "11-104-13 v 100 nodes", "best_updates": 220, "updates": 220}
    closing = APP.result(config, metrics)
    assert "To compare runs use eval" in closing
    assert ("rated on 11x11 freestyle" not in closing) == is_rated
    assert "rated on" not in APP.result(config, {"best_updates": 220, "updates": 220})


@pytest.mark.slow
def test_a_run_hands_over_its_last_network_when_it_finishes_and_when_it_is_stopped(tmp_path):
    """The gate gets no time at all, so nothing is ever promoted."""
    settings = *TINY, f"run.dir={tmp_path}", "gate.effort=1e-9", "run.log_seconds=0.1"
    closing = launch.run(*settings, "run.steps=800", ranks=2).stderr
    report = status(tmp_path)
    assert f"best.h5 is the network of update {report['updates']}. It scored" in closing
    assert re.search(rf"That is {report['metrics']['monitor/elo']:+.0f} Elo".replace("+", r"\+"), closing)
    with launch.Started(*settings, "run.steps=1e9") as job:
        job.wait_until(lambda: launch.metrics(tmp_path)[-1]["updates"] > report["updates"])
        job.process.send_signal(signal.SIGTERM)
        job.finish(expect=75)
    best, newest = read_model(tmp_path).model, read_model(launch.checkpoints(tmp_path)[-1]).model
    np.testing.assert_equal(best, newest)
    assert best["updates"] == status(tmp_path)["updates"] > report["updates"]
