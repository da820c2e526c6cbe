import io
import json
import shlex
import sys

import numpy as np
import onnxruntime
import pytest
from gymnasium.utils.env_checker import check_env
from matplotlib.image import imread

import hpcrl
from hpcrl.alphazero.model import stored_model
from hpcrl.gomoku.board.game import Game
from hpcrl.gomoku.board.rules import Rules
from hpcrl.gomoku.commands import contests
from hpcrl.gomoku.commands.analyse import analyse
from hpcrl.gomoku.commands.export import archived_games
from hpcrl.gomoku.config import GomokuConfig
from hpcrl.gomoku.networks.linenet.compiled import LineInference
from hpcrl.gomoku.networks.planes import encode_batch
from hpcrl.gomoku.records.files import read_records
from hpcrl.gomoku.training import Gomoku
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.store.models import write_best
from tests import launch
from tests.gomoku.networks import TRAINED, snapshot_in
from tests.gomoku.running import command, printed_json

GOMOKU = "hpcrl.gomoku"


def test_a_crash_a_stall_or_an_illegal_move_forfeits_that_game_only(small_run, tmp_path, capsys):
    (tmp_path / "ledger").touch()
    engine = "engine:" + shlex.join(
        [sys.executable, str(launch.ROOT / "tests/gomoku/wayward_engine.py"), str(tmp_path / "ledger")]
    )
    settings = "games=6", "move_ms=20", "overtime_ms=3000", f"out={tmp_path / 'games.sgf'}"
    command("match", small_run, engine, *settings)
    summary = printed_json(capsys)
    games = read_records(tmp_path / "games.sgf", 6)
    assert [game.comment.split()[:2] for game in games] == [
        ["white", "crashed"], ["black", "ran"], ["white", "played"], ["black", "played"], [], [],
    ]  # fmt: skip
    assert [game.outcome for game in games[:4]] == [1, -1, 1, -1] and summary["forfeits"] == 4
    assert all(game.replay(connect=4).outcome == game.outcome for game in games[4:])


def test_an_engine_is_told_its_nodes_and_its_time_and_gets_a_pause_after_each_move(
    small_run, tmp_path, capsys
):
    engine = "engine:" + shlex.join(
        [sys.executable, str(launch.ROOT / "tests/gomoku/logging_engine.py"), str(tmp_path / "log")]
    )
    settings = (
        "games=2",
        "engine_nodes=1e4",
        "engine_ms=4321",
        "pause_ms=150",
        "search.simulations=2",
        f"out={tmp_path / 'psq'}",
    )
    command("match", small_run, engine, *settings)
    summary = printed_json(capsys)
    log = [line.split(maxsplit=1) for line in (tmp_path / "log").read_text().splitlines()]
    assert summary["forfeits"] == 0 and [command for _, command in log].count("INFO max_node 10000") == 2
    assert [command for _, command in log].count("INFO timeout_turn 4321") == 2
    assert min(float(seconds) for seconds, command in log if command != "END") >= 0.15


def test_an_engines_clock_is_refused_where_no_engine_plays(small_run):
    with pytest.raises(UsageError, match="engine_ms"):
        command("match", small_run, "classical", "engine_ms=1")


def test_our_engine_plays_a_match_as_an_outside_one(small_run, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(launch.ROOT))
    engine = "engine:" + shlex.join(
        [sys.executable, "-m", GOMOKU, "engine", str(small_run), "search.simulations=200"]
    )
    (tmp_path / "openings.txt").write_text("0,0, 1,1\nb2c3d2\n")
    settings = "board.size=6", "board.connect=4", "games=4", "move_ms=120000", "start_seconds=120"
    places = f"openings={tmp_path / 'openings.txt'}", f"out={tmp_path / 'psq'}"
    command("match", engine, "rollout:5", *settings, *places)
    summary = printed_json(capsys)
    games = read_records(tmp_path / "psq", 6)
    assert (summary["wins"], summary["forfeits"]) == (4, 0)
    assert [game.moves[0] for game in games] == [(3, 3), (3, 3), (1, 1), (1, 1)]
    assert [game.black == engine for game in games] == [True, False, True, False]


def test_eval_gives_the_same_result_on_any_number_of_ranks(small_run, capsys):
    settings = "games=10", "search.simulations=4", "opponents=[untrained, classical:300]"
    command("eval", small_run, *settings)
    alone, spread = (
        printed_json(capsys),
        launch.last_json(launch.run(GOMOKU, "eval", small_run, *settings, ranks=2)),
    )
    assert alone == spread and [result["games"] for result in alone["opponents"]] == [10, 10]


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["eval", "RUN", "opponents=rollout:many"], "rollout:1000"),
        (["eval", "RUN", "network.blocks=3"], "network.blocks"),
        (["match", "RUN", "engine:./no-such-engine"], "no-such-engine"),
        (["match", "RUN", "mcts"], "A player is"),
        (["match", "classical", "rollout:5", "board.connect=6"], "up to five"),
    ],
)
def test_bad_input_is_refused_with_its_cause(small_run, words, named):
    with pytest.raises(UsageError, match=named):
        command(*(small_run if word == "RUN" else word for word in words))


@pytest.mark.parametrize(
    ("words", "named"),
    [(["engine", "README.md"], "not an hpcrl file"), (["play"], "usage"), (["evl"], "Did you mean eval?")],
)
def test_a_bad_command_line_gives_exit_2(words, named):
    result = launch.run(GOMOKU, *words, expect=2)
    assert named in result.stderr and "Traceback" not in result.stderr


def test_analyse_finds_a_missed_win(small_run, tmp_path, capsys):
    (tmp_path / "game.sgf").write_text(
        "(;SZ[6]PB[$\\\\frac{$];B[aa];W[af];B[ba];W[bf];B[ca];W[cf];B[fc];W[df])"
    )
    command("analyse", small_run, tmp_path / "game.sgf", f"out={tmp_path / 'game.png'}")
    moves = printed_json(capsys)["moves"]
    assert [move["black_win_rate"] for move in moves[5:]] == [1, 0, 0] and moves[6]["better"] == "d1"
    assert imread(tmp_path / "game.png").std() > 0.1


def test_play_takes_moves_hints_undo_and_slips_and_saves_the_game(small_run, tmp_path, capsys, monkeypatch):
    typed = ["undo", "hint", "z9", "what", "A1", "a1", "undo", "f6", "resign"]
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(typed)))
    command("play", small_run, "side=white", "move_ms=50", f"out={tmp_path / 'g.sgf'}")
    printed = capsys.readouterr().out
    for expected in (
        "no move to take back",
        "Try ",
        "off the board",
        "a1 is taken",
        "Your win rate",
        "hpcrl wins",
    ):
        assert expected in printed
    (record,) = read_records(tmp_path / "g.sgf", 6)
    assert (record.black, len(record.moves), record.moves[1], record.outcome) == ("hpcrl", 3, (5, 5), 1)


def test_the_archive_and_the_network_are_exported(small_run, tmp_path):
    command("games", small_run, tmp_path / "last.sgf", "last=30")
    assert read_records(tmp_path / "last.sgf", 6) == list(archived_games(small_run))[-30:]
    command("export", small_run, tmp_path / "net.onnx")
    rules, network = Rules(15, 15, 4), LineInference(snapshot_in(small_run), exact=True)
    stones = Game(rules, [0, 112, 1, 113, 97]).stones
    planes = encode_batch(network.planes, rules, stones[None], np.int16([5]), np.arange(225)[None])
    exported = onnxruntime.InferenceSession(tmp_path / "net.onnx").run(
        ["logits", "value"], {"planes": planes[:, :4].astype(np.float32)}
    )
    logits, values = network.submit(planes).result()
    logits[:, stones > 0] = np.finfo(np.float32).min
    np.testing.assert_allclose(exported[0], logits, atol=1e-5)
    np.testing.assert_allclose(exported[1], values, atol=1e-5)


def test_a_network_for_renju_needs_to_be_told_the_forbidden_points(tmp_path):
    command("export", TRAINED, tmp_path / "net.onnx", "board.rule=renju")
    session, given = onnxruntime.InferenceSession(tmp_path / "net.onnx"), np.zeros((1, 4, 9, 9), np.float32)
    with pytest.raises(ValueError, match="action_mask"):
        session.run(["logits"], {"planes": given})
    assert (
        session.run(["logits"], {"planes": given, "action_mask": np.eye(81, dtype=bool)[[7]]})[0].argmax()
        == 7
    )


def test_the_ladder_tells_apart_players_that_both_beat_rollouts(tmp_path, capsys):
    def rated(model):
        contests.evaluate([str(model)], {"games": 4, "search.simulations": 8, "run.threads": 1})
        return printed_json(capsys)

    game = Gomoku(config := GomokuConfig())
    write_best(tmp_path / "new.h5", "gomoku", config, stored_model(game, game.networks.new()))
    new, trained = rated(tmp_path / "new.h5"), rated(TRAINED)
    assert new["opponents"][0]["score"] == trained["opponents"][0]["score"] == 1
    assert new["low"] < new["score"] < trained["score"] < trained["high"] < 1500


def test_games_that_a_short_file_of_openings_repeats_count_once(tmp_path, capsys):
    (tmp_path / "openings.pos").write_text("f6g7\nc3h8\n")

    def played(games):
        given = {"games": games, "openings": str(tmp_path / "openings.pos"), "out": f"{tmp_path}/{games}.sgf"}
        contests.match("classical:100", "classical:1", given)
        return printed_json(capsys)

    few, many = played(4), played(40)
    assert many["distinct_games"] == 4 and many["score_interval"] == pytest.approx(few["score_interval"])


def test_analyse_replaces_no_picture_that_it_was_not_told_to(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "analysis.png").write_text("mine")
    analyse(str(TRAINED), "f6g7", {"search.simulations": 2})
    assert (tmp_path / "analysis.png").read_text() == "mine" and imread("analysis-2.png").size


def test_the_loaded_agent_wins_in_its_environment(small_run):
    agent = hpcrl.load(small_run)
    env, rewards = agent.make_env(), []
    check_env(env, skip_render_check=True)
    for seed in range(6):
        (observation, _), over = env.reset(seed=seed), False
        agent.reset()
        while not over:
            observation, reward, over, _, _ = env.step(agent.act(observation))
        rewards.append(reward)
    assert sum(rewards) >= 4


def test_the_engine_searches_with_all_ranks(small_run):
    typed = "START 11\nTURN 5,5\nEND\n"
    result = launch.run(
        GOMOKU, "engine", small_run, "board.connect=5", "search.simulations=900", ranks=2, stdin=typed
    )
    ready, remark, move = result.stdout.splitlines()
    assert ready == "OK" and remark.startswith("MESSAGE 900 simulations") and move != "5,5"


def test_status_prints_a_table_or_json(small_run):
    assert json.loads(launch.run("hpcrl", "status", small_run, "--json").stdout)["state"] == "finished"
    assert "promotions" in launch.run("hpcrl", "status", small_run / "best.h5").stdout
