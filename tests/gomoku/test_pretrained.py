"""The model that comes with the package."""

import json
import shutil

import numpy as np
import pytest

import hpcrl
from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.gomoku.board.rules import RULE_NUMBERS, Rules
from hpcrl.gomoku.engine.players import ClassicalPlayer
from hpcrl.gomoku.networks.inference import inference_for
from hpcrl.gomoku.openings import random_opening
from hpcrl.runtime.catalogue import PRETRAINED_FILE
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.store.models import read_model
from tests import launch
from tests.gomoku.networks import TRAINED
from tests.gomoku.test_thinking import UNTRAINED, Counted, score


def test_it_is_small_and_tells_nothing_of_the_machine_that_made_it():
    saved = read_model("pretrained")
    assert saved.path == PRETRAINED_FILE and saved.path.stat().st_size < 2_000_000
    assert saved.settings["board"] == {"size": 15, "connect": 5, "rule": "freestyle"}
    assert "/" not in json.dumps(saved.settings)


@pytest.mark.parametrize("rule", RULE_NUMBERS)
def test_it_beats_the_classical_engine_by_every_rule_where_an_untrained_network_loses(rule):
    rules, rng = Rules(15, 15, 5, RULE_NUMBERS[rule]), np.random.default_rng(0)
    openings = [random_opening(rules, rng) for _ in range(8)]
    shipped, control = (
        score(Counted(network, 200), ClassicalPlayer(nodes=2000), rules, openings)
        for network in (inference_for(Snapshot.of_model(read_model("pretrained").model)), UNTRAINED)
    )
    assert shipped >= 0.75 > 0.4 > control


def test_it_is_loaded_as_an_agent_that_completes_its_five():
    board = np.zeros((15, 15), np.int8)
    board[3, :4], board[9, 3:6], board[0, 0] = 1, -1, -1
    assert hpcrl.load("pretrained").act(board) == 3 * 15 + 4


def test_it_is_no_model_of_another_application():
    with pytest.raises(UsageError, match="belongs to gomoku"):
        read_model("pretrained", "alphazero")


def test_it_never_stands_in_for_a_users_folder_or_broken_link(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pretrained").symlink_to("elsewhere")
    with pytest.raises(UsageError, match="does not exist"):
        read_model("pretrained")
    (tmp_path / "elsewhere").mkdir()
    with pytest.raises(UsageError, match=r"holds no best\.h5"):
        read_model("pretrained")


@pytest.mark.slow
def test_a_users_own_run_of_that_name_wins(tmp_path):
    def games_board():
        words = "match", "pretrained", "rollout:1", "games=1", "search.simulations=2", "balanced=false"
        records = launch.last_json(launch.run("hpcrl.gomoku", *words, cwd=tmp_path))["records"]
        return (tmp_path / records).read_text()

    assert "SZ[15]" in games_board()
    (tmp_path / "pretrained").mkdir()
    shutil.copy(TRAINED, tmp_path / "pretrained" / "best.h5")
    assert "SZ[11]" in games_board()


@pytest.mark.slow
def test_a_run_starts_from_it_on_another_board_and_resumes(tmp_path):
    words = "run.init_from=pretrained", "board.size=9", "learning.rate=0", "gate.last_seconds=0"
    for steps in 2500, 3000:
        launch.run("hpcrl.gomoku", *words, f"run.dir={tmp_path}", f"run.steps={steps}")
    ours, shipped = read_model(tmp_path).model, read_model("pretrained").model
    assert ours["updates"] > 0
    np.testing.assert_equal(ours["weights"], shipped["weights"])
