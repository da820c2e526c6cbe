"""`hpcrl alphazero` as a user runs it. tests/test_behaviour.py has what all applications do."""

import io
import json

import numpy as np
import onnxruntime
import pyspiel
import pytest

import hpcrl
from examples.connect_three import ConnectThree
from hpcrl.alphazero.games.commands import contests, play
from hpcrl.alphazero.games.ladder import rungs_for
from hpcrl.alphazero.games.rules import load_rules
from hpcrl.alphazero.model import stored_model
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.store.models import read_model, write_best
from tests import format1, launch
from tests.alphazero.brute_force import Solver
from tests.alphazero.test_search import game_of

TINY = launch.ROOT / "tests/alphazero/tiny.yaml"
RUN = str(format1.RUNS / "alphazero")


def train(directory, settings):
    return hpcrl.train("alphazero", {"run.dir": directory, **settings}, files=[TINY])


def share_of_best_moves(run, solver):
    """Of the network alone, in positions where the choice matters."""
    agent, rng, right = hpcrl.load(run), np.random.default_rng(0), []
    agent.simulations = 1
    while len(right) < 300:
        state = solver.game.new_initial_state()
        while not state.is_terminal():
            values = {action: solver.value(state.child(action)) for action in state.legal_actions()}
            if len(set(values.values())) > 1:
                right.append(values[agent.act(state)] == solver.value(state))
            state.apply_action(rng.choice(list(values)))
    return np.mean(right)


@pytest.mark.slow
def test_it_learns_a_game_with_extra_turns(tmp_path):
    game_id = "dots_and_boxes(num_rows=1,num_cols=3)"
    settings = {"game.id": game_id, "network.channels": 16, "selfplay.games": 64, "replay.window": 4000}
    settings |= {"gate.last_seconds": 0, "monitor.effort": 0}
    learnt = train(tmp_path / "learnt", settings | {"run.steps": 10_000})
    control = train(tmp_path / "control", settings | {"learning.rate": 0, "run.steps": 300})
    solver = Solver(game_id)
    shares = share_of_best_moves(learnt, solver), share_of_best_moves(control, solver)
    assert shares[0] > 0.75 > 0.6 > shares[1], shares


def test_one_process_resumes_exactly(tmp_path):
    for name, steps in ("whole", 600), ("parts", 300), ("parts", 600):
        train(tmp_path / name, {"run.steps": steps, "gate.last_seconds": 0})
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    np.testing.assert_equal(*(read_model(launch.checkpoints(run)[-1]).model for run in (whole, parts)))


@pytest.mark.slow
def test_a_users_game_trains_through_the_inference_role_and_plays(tmp_path):
    words = TINY, f"run.dir={tmp_path}", "game.id=examples.connect_three:ConnectThree", "run.steps=400"
    result = launch.run("hpcrl", "alphazero", *words, "run.inference=served", ranks=4)
    assert "inference" in result.stderr and "Elo" in result.stderr
    game, agent = ConnectThree(), hpcrl.load(tmp_path)
    for move in (0, 4, 0, 4):
        game.play(move)
    assert agent.act(game) == agent.act([0, 4, 0, 4]) == 0 and np.count_nonzero(game.board) == 4


def test_the_agent_takes_a_state_and_refuses_what_it_cannot_play():
    agent, state = hpcrl.load(RUN), pyspiel.load_game("tic_tac_toe").new_initial_state()
    for move in (0, 4, 1):
        state.apply_action(move)
    assert agent.simulations == 200 and agent.act(state, state.legal_actions_mask()) == 2
    assert state.history() == [0, 4, 1]
    for given, message in [
        (pyspiel.load_game("connect_four").new_initial_state(), "the model plays tic_tac_toe"),
        (state.child(3).child(2), "over"),
        ([0, 0], "not legal"),
        (state.observation_tensor(), "act takes a state"),
    ]:
        with pytest.raises(UsageError, match=message):
            agent.act(given)


@pytest.mark.slow
def test_a_match_is_the_same_on_any_ranks(tmp_path):
    contests.match(RUN, "random", {"games": 24, "out": str(tmp_path / "one.jsonl")})
    launch.run("hpcrl", "alphazero", "match", RUN, "random", "games=24", f"out={tmp_path}/two.jsonl", ranks=2)
    assert (tmp_path / "one.jsonl").read_text() == (tmp_path / "two.jsonl").read_text()


def test_a_matchs_games_replay(tmp_path, capsys):
    contests.match(RUN, "random", {"games": 24, "out": str(tmp_path / "one.jsonl")})
    result = json.loads(capsys.readouterr().out.splitlines()[-1])
    text = (tmp_path / "one.jsonl").read_text()
    games, wins = [json.loads(line) for line in text.splitlines()], 0
    for game in games:
        state = pyspiel.load_game(game["game"]).new_initial_state()
        for move in game["moves"]:
            state.apply_action(move)
        assert state.is_terminal() and state.returns()[0] == game["outcome"]
        wins += state.returns()[game["players"].index(RUN)] > 0
    assert result["wins"] == wins > 12 and len({tuple(game["moves"][:3]) for game in games}) > 8


def test_a_match_replaces_no_file(tmp_path):
    (tmp_path / "games.jsonl").write_text("mine")
    with pytest.raises(UsageError, match="already exists"):
        contests.match(RUN, "random", {"out": str(tmp_path / "games.jsonl")})
    assert (tmp_path / "games.jsonl").read_text() == "mine"


def test_the_ladder_leaves_room_above_perfect_play(capsys):
    def rated(simulations):
        contests.evaluate([RUN], {"search.simulations": simulations, "games": 20, "run.threads": 1})
        return json.loads(capsys.readouterr().out.splitlines()[-1])

    weak, perfect = rated(1), rated(300)
    assert weak["low"] < weak["score"] < weak["high"] < perfect["score"] < perfect["high"]
    assert perfect["opponents"][-1]["score"] < 0.5 < perfect["opponents"][0]["score"]


@pytest.mark.parametrize(("game_id", "top"), [("connect_four", "rollout:2048"), ("chess", "random")])
def test_the_ladder_has_only_opponents_that_are_cheap(game_id, top):
    rungs = rungs_for(load_rules(game_id))
    assert rungs[-1].opponent == top and rungs[-1].handicap >= 1 / 4


@pytest.mark.parametrize(("game_id", "needs_mask"), [("tic_tac_toe", False), ("connect_four", True)])
def test_an_exported_network_never_prefers_an_illegal_move(game_id, needs_mask, tmp_path):
    game, config = game_of(game_id)
    state, snapshot = game.new_state([0] * (6 if needs_mask else 1)), game.networks.new()
    snapshot.weights["policy.bias"][0] = 1000
    write_best(tmp_path / "model.h5", "alphazero", config, stored_model(game, snapshot))
    format1.export("alphazero", tmp_path / "model.h5", tmp_path / "model.onnx")
    session, given = (
        onnxruntime.InferenceSession(tmp_path / "model.onnx"),
        {"inputs": game.encoding.inputs([state.moves])},
    )
    if needs_mask:
        with pytest.raises(ValueError, match="action_mask"):
            session.run(["logits"], given)
        given["action_mask"] = np.array([state.position.legal_actions_mask()], bool)
    assert session.run(["logits"], given)[0].argmax() in state.position.legal_actions()
    assert hpcrl.load(tmp_path / "model.h5").act(state.moves) in state.position.legal_actions()


def test_a_network_that_cannot_fit_is_refused_before_it_is_made(monkeypatch):
    monkeypatch.setattr("hpcrl.runtime.memory.memory_limit", lambda: 2**30)
    game, _ = game_of("tic_tac_toe", **{"network.blocks": 64, "network.channels": 512})
    with pytest.raises(UsageError, match=r"network\.channels.* 3\.4 GiB"):
        game.networks.new()


def test_a_match_refuses_an_unknown_player_and_another_game():
    with pytest.raises(UsageError, match="A player is"):
        contests.match(RUN, "mcts", {})
    with pytest.raises(UsageError, match=r"game\.id=tic_tac_toe"):
        contests.match(RUN, "random", {"game.id": "hex"})


def test_play_takes_names_numbers_hints_and_undo(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO("undo\nX(1,1)\n4\nhint\nundo\n0\nresign\nhint\n"))
    play.play(RUN, {"search.simulations": 20_000})
    printed = capsys.readouterr().out
    for text in ("no move to take back", "'4' is not a legal move", "Try x(", "hpcrl wins"):
        assert text in printed
    assert printed.endswith("The game is over.\nundo or quit > \nThe moves were [0, 4].\n")


@pytest.mark.slow
def test_a_study_varies_the_game_and_scores_each_run(tmp_path):
    games = ["mnk(m=3,n=3,k=3)", "nim(pile_sizes=1;2;3)"]
    words = (
        TINY,
        f"run.dir={tmp_path}",
        "run.steps=200",
        "gate.last_seconds=0",
        "--vary",
        f"game.id={','.join(games)}",
    )
    launch.run("hpcrl", "sweep", "alphazero", *words, ranks=2)
    groups = launch.last_json(launch.run("hpcrl", "report", tmp_path, "--json"))["groups"]
    assert sorted(group["settings"]["game.id"] for group in groups) == games
    assert all(100 < group["mean"] < 2000 for group in groups)  # Ratings, with random play at 0.
