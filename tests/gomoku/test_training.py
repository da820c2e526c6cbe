"""Whole runs, and where their roles go."""

import re
import signal
import subprocess
import sys
import textwrap
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from hpcrl.alphazero import archive
from hpcrl.alphazero.experience import Games
from hpcrl.alphazero.match import Match
from hpcrl.alphazero.scores import Tally
from hpcrl.gomoku.app import APP
from hpcrl.gomoku.board.game import Game
from hpcrl.gomoku.board.rules import Rules
from hpcrl.gomoku.commands.export import archived_games
from hpcrl.gomoku.config import GomokuConfig, Network, Search
from hpcrl.gomoku.engine.players import NetworkPlayer
from hpcrl.gomoku.networks.factory import untrained
from hpcrl.gomoku.networks.inference import inference_for
from hpcrl.gomoku.openings import random_opening
from hpcrl.gomoku.records.files import write_records
from hpcrl.runtime.comm.group import Group, finish
from hpcrl.runtime.comm.hardware import Hardware
from hpcrl.runtime.comm.placement import place
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.store import storage
from hpcrl.runtime.store.checkpoints import Chunks
from hpcrl.runtime.store.models import read_model
from hpcrl.tools.status import status
from tests import launch
from tests.gomoku.networks import snapshot_in
from tests.gomoku.running import train

TINY = "hpcrl.gomoku", "tests/gomoku/tiny.yaml"


def test_a_small_board_is_learned_and_an_untrained_network_fails_the_same_check(small_run):
    trained = snapshot_in(small_run)
    network = Network(**trained.architecture)

    def score(snapshot):
        rules, rng, results = Rules(6, 6, 4), np.random.default_rng(0), []
        for seed in range(1, 11):  # Random networks differ widely, so one rival would say little.
            players = [
                NetworkPlayer(inference_for(side), Search(simulations=8, solver=False))
                for side in (snapshot, untrained(network, seed))
            ]
            match = Match.from_openings(partial(Game, rules), [random_opening(rules, rng) for _ in range(10)])
            while not match.over:
                finish(match.advance(*players, rng))
            results += match.results()
        return Tally.of(results).score

    assert score(trained) >= 0.75 > score(untrained(network, seed=0))


def test_a_run_reports_its_progress_keeps_its_ratio_and_archives_every_game(small_run):
    report, games = status(small_run), list(archived_games(small_run))
    assert {"kl", "entropy", "explained_variance", "monitor/score", "gate/score"} <= report["metrics"].keys()
    assert report["metrics"]["promotions"] > 0 and report["metrics"]["monitor/playouts"] > 20
    positions = storage.read(launch.checkpoints(small_run)[-1])["roles"]["trainer"]["0"]["positions"]
    assert (
        report["metrics"]["monitor/elo_low"]
        < report["metrics"]["monitor/elo"]
        < report["metrics"]["monitor/elo_high"]
    )
    assert report["updates"] == pytest.approx(positions * GomokuConfig().replay.reuse / 64, abs=8)
    assert (
        len(games) == report["metrics"]["games"] and sum(len(game.moves) for game in games) == report["steps"]
    )
    assert all((game.replay(connect=4).outcome or 0) == game.outcome for game in games)  # 0 if agreed.


def learned_state(directory):
    """Return all of the last checkpoint but its clocks and file names, with the best model and the games."""
    tree = storage.read(launch.checkpoints(directory)[-1])
    chunks = [
        storage.read(directory / "replay" / name)["rows"]
        for name in tree["roles"]["trainer"]["0"].pop("chunks")
    ]
    window = {name: np.concatenate([chunk[name] for chunk in chunks])[-600:] for name in chunks[0]}
    searches = tree["roles"]["selfplay"]["0"]["lanes"]["0"]["searches"]
    for name in ("nodes", "priors"):  # What lies beyond a tree's size is left over from earlier ones.
        searches[name] = [
            whole[:size] for whole, size in zip(searches[name], searches["slots"]["size"], strict=True)
        ]
    counts = tree["counters"]["steps"], tree["counters"]["updates"]
    return [
        tree["roles"],
        tree["mail"],
        counts,
        window,
        read_model(directory).model,
        list(archived_games(directory)),
    ]


@pytest.mark.parametrize("also_by_a_signal", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_stopped_and_resumed_run_equals_the_unbroken_one_bit_for_bit(tmp_path, also_by_a_signal):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    budget = "run.steps=3500" if also_by_a_signal else "run.steps=1500"
    train(whole, budget, "selfplay.balanced=0.5")
    train(broken, "run.steps=800", "selfplay.balanced=0.5")
    if also_by_a_signal:
        with launch.Started(*TINY, f"run.dir={broken}", budget, "run.log_seconds=0.05") as job:
            job.wait_until(lambda: launch.metrics(broken)[-1]["steps"] > 1200)
            job.process.send_signal(signal.SIGINT)
            job.finish(expect=75)
    train(broken, budget)
    np.testing.assert_equal(learned_state(broken), learned_state(whole))


@pytest.mark.slow
def test_checkpoints_add_no_archive_files_and_a_kill_loses_no_game(tmp_path):
    def moves():
        return sum(len(game.moves) for game in archived_games(tmp_path))

    command = *TINY, f"run.dir={tmp_path}", "run.checkpoint_minutes=0.001", "gate.last_seconds=0"
    with launch.Started(*command, "run.steps=1e9") as job:
        job.wait_until(lambda: any(row["steps"] > 1000 for row in launch.metrics(tmp_path)))
        job.wait_until(
            lambda: launch.checkpoints(tmp_path) and int(launch.checkpoints(tmp_path)[-1].stem) > 5
        )
        job.process.kill()
    steps = storage.read(launch.checkpoints(tmp_path)[-1])["counters"]["steps"]
    assert moves() == steps and not (tmp_path / "archive").exists()
    launch.run(*command, f"run.steps={steps + 1000}", "trainer.ranks=2", ranks=3)
    assert moves() == status(tmp_path)["steps"] and len(list(tmp_path.glob("archive/*"))) <= 4


def test_an_archive_file_is_written_when_it_is_full_and_fewer_trainers_take_over_all_games(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(archive, "MOVES_PER_FILE", 7)
    job = SimpleNamespace(
        index=0, group=Group(), stopping=False, chunks=Chunks(tmp_path, "gomoku", "trainer0")
    )

    def state_after(moves, saved=()):
        games = archive.Archive(job, {}, saved)
        games.add(Games.of([(Game(Rules(6, 6, 4), moves), np.zeros((len(moves), 36)))], 36))
        return games.state()

    waiting = [state_after([0, 1, 2]), state_after([3, 4])]
    assert not list(tmp_path.iterdir()) and state_after([5, 6], waiting) == {}
    (stored,) = archive.read_archive(tmp_path, "gomoku")
    assert stored["moves"].tolist() == list(range(7)) and stored["lengths"].tolist() == [3, 2, 2]


def test_a_new_run_stores_the_defaults_that_never_grow():
    fixed, growing = (resolve.new_config(APP, {"network.lines": lines}) for lines in (False, True))
    assert (fixed.network.blocks, fixed.network.channels, fixed.trainer.learning_rate) == (6, 32, 0.05 / 32)
    assert (growing.network.blocks, growing.trainer.learning_rate, growing.monitor.simulations) == (
        None,
        None,
        16,
    )
    assert resolve.new_config(APP, {"network.channels": 8, "learning.rate": 0}).trainer.learning_rate == 0


@pytest.mark.slow
def test_a_diverged_run_ends_with_its_last_good_checkpoint(tmp_path):
    launch.run(*TINY, f"run.dir={tmp_path}", "run.steps=300")
    before = {path: path.read_bytes() for path in launch.checkpoints(tmp_path)}
    result = launch.run(*TINY, f"run.dir={tmp_path}", "trainer.learning_rate=1e30", ranks=2, expect=1)
    assert "rank 0 (trainer)" in result.stderr and "non-finite" in result.stderr
    assert before == {path: path.read_bytes() for path in launch.checkpoints(tmp_path)}


@pytest.mark.slow
def test_a_model_transfers_to_another_board_and_rule_on_two_trainers(small_run, tmp_path):
    settings = (
        f"run.dir={tmp_path / 'run'}",
        f"run.init_from={small_run}",
        "board.size=9",
        "board.connect=5",
        "board.rule=renju",
    )
    assert "network.channels=16" in launch.run(*TINY, *settings, expect=2).stderr
    assert re.search(r"blocks: 1\b", launch.run("hpcrl.gomoku", "config", *settings).stdout)
    settings += (
        "network.channels=16",
        "trainer.learning_rate=0",
        "trainer.ranks=2",
        "run.updates=5",
        "run.steps=null",
    )
    launch.run(*TINY, *settings, ranks=3)
    transferred = read_model(launch.checkpoints(tmp_path / "run")[-1]).model
    np.testing.assert_equal(transferred["weights"], read_model(small_run).model["weights"])
    games = list(archived_games(tmp_path / "run"))
    assert transferred["updates"] == 5 and any(game.outcome for game in games)
    assert all((game.replay().outcome or 0) == game.outcome for game in games)  # 0 if agreed.


def test_records_seed_the_window(small_run, tmp_path, capsys):
    records = [record for record in archived_games(small_run) if record.outcome][:20]
    write_records(tmp_path / "games", records)
    settings = f"replay.records={tmp_path / 'games'}", "run.updates=1", "replay.start=10"
    with pytest.raises(UsageError, match="20 skipped on another board"):
        train(tmp_path / "run", *settings, "board.size=7")
    train(tmp_path / "run", *settings)
    assert "20 games" in capsys.readouterr().err
    (chunk,) = (tmp_path / "run/replay").iterdir()
    moves = [6 * y + x for record in records for x, y in record.moves]
    assert storage.read(chunk)["rows"]["policy"].argmax(1).tolist() == moves


def test_the_reference_settings_run(tmp_path):
    """With its network and its kind of search, on a board and a budget that fit a test."""
    small = "board.size=5", "board.connect=3", "search.simulations=6", "selfplay.games=4", "replay.start=20"
    settings = "trainer.batch_size=16", "run.updates=2", "run.threads=1", "gate.last_seconds=0"
    train(tmp_path, *small, *settings, file=launch.ROOT / "configs/gomoku/reference.yaml")
    assert snapshot_in(tmp_path).architecture["blocks"] == 19 and status(tmp_path)["updates"] == 2


def test_a_worker_on_a_cpu_imports_neither_torch_nor_gymnasium():
    code = """
        import sys
        from hpcrl.alphazero.roles import worker
        from hpcrl.gomoku import app, warm_up
        game = worker.load_game(app.APP.config())
        game.networks.inference(game.networks.new(), "cpu", 1)
        sys.exit(bool({"torch", "gymnasium"} & sys.modules.keys()))
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(code)], env=launch.environment(), check=True)


def placed(hardware, **values):
    config = resolve.build(GomokuConfig, {key.replace("__", "."): value for key, value in values.items()})
    layout = place(APP.roles, APP.plan(config, hardware), hardware, config.run)
    roles = {}
    for instance in layout.instances:  # A served worker has its server's rank in place of a device.
        device = instance.server.rank if instance.server else instance.device
        roles.setdefault(instance.role, {})[instance.rank] = device
    return roles


@pytest.mark.parametrize("trainers", [None, 1, 3, 1000])
def test_every_role_has_a_rank_and_every_rank_a_role(trainers):
    for count in (*range(1, 12), 43, 400):
        roles = placed([Hardware("host", 1.0)] * count, trainer__ranks=trainers)
        assert len(roles) == 4 and {rank for ranks in roles.values() for rank in ranks} == set(range(count))


def test_trainers_follow_the_cores_that_are_really_there():
    crowded, roomy = placed([Hardware("host", 2 / 43)] * 43), placed([Hardware("host", 1.0)] * 43)
    assert [list(ranks) for ranks in crowded.values()] == [[0], [1], [2], list(range(3, 43))]
    assert 3 < len(roomy["trainer"]) < len(roomy["selfplay"]) / 3


@pytest.mark.slow
def test_run_cores_gives_a_small_machine_the_plan_of_a_large_one(tmp_path):
    command = *TINY, "trainer.batch_size=128", "run.updates=3", "monitor.effort=0", "gate.last_seconds=0"
    launch.run(*command, f"run.dir={tmp_path}", "run.cores=6", ranks=6)
    planned = placed([Hardware("host", 1.0)] * 6, search__simulations=8, trainer__batch_size=128)
    assert status(tmp_path)["roles"]["trainer"]["ranks"] == list(planned["trainer"]) == [0, 1, 2]


def test_gpus_go_to_the_trainer_the_evaluator_and_a_capped_number_of_workers():
    hardware = [Hardware("cpu", 1.0)] * 20 + [Hardware("gpu", 1.0, ("a", "b"))] * 12
    roles = placed(hardware, run__workers_per_gpu=3, run__inference="local")
    assert (roles["trainer"], roles["evaluator"], roles["monitor"]) == (
        {20: "cuda:0"},
        {21: "cuda:1"},
        {0: "cpu"},
    )
    assert sorted(roles["selfplay"].values()) == ["cpu"] * 23 + ["cuda:0"] * 3 + ["cuda:1"] * 3
    assert set(placed(hardware, run__role_devices={"selfplay": "cpu"})["selfplay"].values()) == {"cpu"}
    assert {device for role in placed(hardware, run__device="cpu").values() for device in role.values()} == {
        "cpu"
    }


def test_each_gpu_serves_the_workers_of_its_own_node():
    hardware = [Hardware("cpu", 1.0)] * 6 + [Hardware("two", 1.0, ("a", "b"))] * 10
    hardware += [Hardware("one", 1.0, ("c",))] * 5 + [Hardware("few", 1.0, ("d",))] * 2
    roles = placed(hardware, trainer__ranks=1)
    assert roles["inference"] == {8: "cuda:0", 9: "cuda:1", 16: "cuda:0"}
    workers = roles["selfplay"]
    assert sorted(workers[rank] for rank in range(10, 16)) == [8, 8, 8, 9, 9, 9]
    assert {workers[rank] for rank in range(17, 21)} == {16}
    assert {workers[rank] for rank in range(1, 6)} == {"cpu"} and workers[21] == workers[22] == "cuda:0"
    for setting in ({"run__workers_per_gpu": 0}, {"run__role_devices": {"selfplay": "cpu"}}):
        assert set(placed(hardware, **setting)["selfplay"].values()) == {"cpu"}


def test_serving_on_cpus_needs_a_rank_to_spare():
    for count in range(1, 12):
        roles = placed([Hardware("host", 1.0)] * count, run__inference="served", trainer__ranks=1)
        servers = roles.pop("inference", {})
        others = {rank for ranks in roles.values() for rank in ranks}
        assert len(servers) == (count >= 4) and others == set(range(count)) - set(servers)
        assert set(roles["selfplay"].values()) == (set(servers) or {"cpu"})
