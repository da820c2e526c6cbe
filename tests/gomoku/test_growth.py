"""Sizes that grow with the run."""

import signal
from types import SimpleNamespace

import numpy as np
import pytest

from hpcrl.alphazero import growth, sizes
from hpcrl.alphazero.experience import Games
from hpcrl.alphazero.roles.inference import GrowingInference
from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.gomoku.board.game import Game
from hpcrl.gomoku.board.rules import Rules
from hpcrl.gomoku.config import GomokuConfig, Network
from hpcrl.gomoku.networks.architecture import schedules
from hpcrl.gomoku.networks.factory import GomokuNetworks, untrained
from hpcrl.gomoku.networks.linenet.compiled import LineInference
from hpcrl.gomoku.training import Gomoku
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.store import storage
from hpcrl.runtime.store.models import read_model
from hpcrl.tools.status import status
from tests import launch
from tests.gomoku.networks import crowded_planes, lively
from tests.gomoku.test_networks import OBLONG
from tests.gomoku.test_training import learned_state

EARLY = (
    "tests.gomoku.early_growth",
    "tests/gomoku/tiny.yaml",
    "network.blocks=null",
    "search.simulations=null",
    "trainer.batch_size=null",
    "replay.window=null",
    "gate.effort=1",
    "monitor.effort=0",
    "gate.last_seconds=0",
)


def all_sizes(config, work):
    network = growth.sizes_at(sizes.network_stage(work), schedules(config.network))
    return [
        *network.values(),
        sizes.simulations(config.search, work),
        sizes.batch_size(config.trainer, work),
        sizes.window(config.replay, work),
    ]


def test_every_default_size_still_grows_after_a_cluster_has_worked_for_a_week():
    early, week, later = (np.array(all_sizes(GomokuConfig(), work)) for work in (0, 10**10, 10**11))
    assert (early < week).all() and (week < later).all()


@pytest.mark.parametrize("name", ["baseline", "reference"])
def test_the_frozen_configs_never_grow(name):
    config = resolve.build(GomokuConfig, resolve.given_values(GomokuConfig, [f"configs/gomoku/{name}.yaml"]))
    assert all_sizes(config, 10**11) == all_sizes(config, 0)


def test_a_larger_network_starts_with_the_same_answers_and_keeps_a_stated_size():
    config = GomokuConfig(network=Network(points=20))
    networks, small = GomokuNetworks(config), lively(config.network)
    assert networks.grown(small, 1000) is None
    large, planes = (
        networks.grown(networks.grown(small, 10**8), 10**8),
        crowded_planes(OBLONG, config.network),
    )
    assert [large.architecture[size] for size in ("blocks", "channels", "points")] == [8, 48, 20]
    assert networks.grown(large, 0) is None
    before, after = (LineInference(one, exact=True).submit(planes).result() for one in (small, large))
    for ours, theirs in zip(after, before, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_convolutions_do_not_grow():
    config = GomokuConfig(network=Network(lines=False))
    assert GomokuNetworks(config).grown(untrained(config.network, 0), 10**9) is None


def test_self_play_follows_a_network_that_has_grown_only_in_its_points():
    """Its weights have the shapes of the smaller one's."""
    config = GomokuConfig(network=Network(blocks=1, channels=8))
    game, small, planes = (
        Gomoku(config),
        lively(config.network),
        crowded_planes(Rules(11, 11), config.network),
    )
    large = game.networks.grown(small, 10**6)
    np.testing.assert_equal(large.weights, small.weights)
    followed, logits = GrowingInference(SimpleNamespace(device="cpu", threads=1), game), []
    for snapshot in small, large:
        assert followed.rebuild_if_grown(snapshot) and not followed.rebuild_if_grown(snapshot)
        logits.append(followed.submit(planes).result()[0])
        np.testing.assert_equal(logits[-1], LineInference(snapshot).submit(planes).result()[0])
    assert not np.allclose(*logits)


def trainer_state(directory):
    return storage.read(launch.checkpoints(directory)[-1])["roles"]["trainer"]["0"]


def blocks(model):
    return Snapshot.of_model(model).architecture["blocks"]


@pytest.mark.slow
def test_a_run_that_stops_while_its_network_grows_equals_the_unbroken_one(tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    command = *EARLY, "gate.effort=0.02"  # So that the first match is still under way at the stop.
    launch.run(*command, f"run.dir={whole}", "run.steps=7000")
    launch.run(*command, f"run.dir={broken}", "run.steps=4000")
    waiting = trainer_state(broken)
    assert (blocks(waiting["model"]), blocks(waiting["larger"]["model"])) == (6, 8)
    assert blocks(read_model(broken).model) == 6
    launch.run(*command, f"run.dir={broken}", "run.steps=7000")
    np.testing.assert_equal(learned_state(broken), learned_state(whole))
    metrics = status(whole)["metrics"]
    assert metrics["simulations"] > 16 and metrics["batch_size"] > 64 and metrics["window"] > 1000


@pytest.mark.slow
def test_the_larger_network_takes_over_after_a_kill_on_other_ranks(tmp_path):
    command = *EARLY, f"run.dir={tmp_path}", "run.steps=null", "run.log_seconds=0.1"
    with launch.Started(*command, "run.checkpoint_minutes=0.001", "gate.effort=1e-9") as job:
        job.wait_until(lambda: any(row["steps"] > 5500 for row in launch.metrics(tmp_path)))
        job.process.kill()
    before = trainer_state(tmp_path)
    assert before["larger"] and blocks(before["model"]) == 6
    with launch.Started(*command, "trainer.ranks=2", ranks=3, env={"ANY_MATCH_PASSES": "1"}) as job:
        first = launch.metrics(tmp_path)[0]["parameters"]
        job.wait_until(lambda: any(row.get("parameters", 0) > first for row in launch.metrics(tmp_path)))
        job.process.send_signal(signal.SIGUSR1)
        job.finish(expect=75)
    assert any("gate/passing_score" in row for row in launch.metrics(tmp_path))
    assert trainer_state(tmp_path)["model"]["updates"] > before["model"]["updates"]
    assert blocks(trainer_state(tmp_path)["model"]) >= 8


@pytest.mark.slow
def test_a_larger_network_that_does_not_pass_is_dropped_until_the_steps_have_quadrupled(tmp_path):
    def trained_to(steps):
        words = *EARLY, f"run.dir={tmp_path}", f"run.steps={steps}", "gate.effort=1e-9"
        # A trial begins or ends only as weights are published, which must come well within the margins below.
        launch.run(*words, "trainer.publish_every=1", env={"SHORTEST_TRIAL": "1000"})
        return trainer_state(tmp_path)

    dropped = trained_to(5500)
    began = dropped["trial_began"]
    assert 3000 <= began < 3600 and dropped["larger"] is None
    again = trained_to(4 * began + 800)
    assert again["larger"] and again["trial_began"] >= 4 * began
    assert blocks(again["model"]) == 6


@pytest.mark.parametrize("workers", [1, 2, 37, 400])
def test_the_games_in_flight_follow_the_steps_and_not_the_workers(workers):
    def total(steps):
        return sum(sizes.games_at_once(steps, worker, workers) for worker in range(workers))

    assert (total(0), total(10**7)) == (128, 10_000)


def test_a_stale_game_gives_no_rows():
    played = [
        (Game(Rules(5, 5, 3), moves), [np.full(25, 0.04)] * len(moves)) for moves in ([0, 1], [2, 3, 4])
    ]
    games = Games.of(played, 25).without_targets(np.array([True, False]))
    assert games.policies.any(1).tolist() == [False, False, True, True, True]
