"""The engine's side of the protocol: transcripts through the real process, and the parser on its own."""

import re
import shutil
import subprocess
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcrl.gomoku.board.rules import Rules
from hpcrl.gomoku.config import GomokuConfig
from hpcrl.gomoku.engine.gomocup.engine import GomocupEngine
from hpcrl.gomoku.engine.gomocup.protocol import OPPONENT, OWN, MoveRequest, Session
from hpcrl.gomoku.networks.factory import untrained
from hpcrl.gomoku.trained import playing_config
from hpcrl.runtime.store.models import read_model
from tests import launch
from tests.gomoku.networks import snapshot_in
from tests.gomoku.positions import points

MOVE = r"\d+,\d+"
FOUR = ["3,3,1", "3,9,2", "4,3,1", "5,9,2", "5,3,1", "7,9,2", "6,3,1", "2,3,2"]  # Only 7,3 wins.
# Black's 7,7 makes two fours, and so wins by force unless the rule is renju.
DOUBLE_FOUR = [
    "4,7,1",
    "3,7,2",
    "5,7,1",
    "7,3,2",
    "6,7,1",
    "0,0,2",
    "7,4,1",
    "14,0,2",
    "7,5,1",
    "0,14,2",
    "7,6,1",
    "14,14,2",
]
TRANSCRIPTS = {
    "c-gomoku-cli": (
        "\n",
        [
            ("ABOUT", 'name="hpcrl", version=".+", author=".+"'),
            ("START 15", "OK"),
            *(
                f"INFO {setting}"
                for setting in ("rule 0", "timeout_match 0", "thread_num 1", "max_node 0", "time_left 2000")
            ),
            *("BOARD", *FOUR, ("DONE", "7,3")),
            ("YXSTOP", "UNKNOWN .*"),
            ("START 20", "OK"),
            *("INFO time_left 2000", "BOARD", "19,19,2", ("DONE", MOVE)),
            "END",
        ],
    ),
    "Piskvork": (
        "\r\n",
        [
            ("START 20", "OK"),
            *(
                f"INFO {setting}"
                for setting in (
                    "max_memory 83886080",
                    "timeout_match 180000",
                    "timeout_turn 0",
                    "game_type 0",
                )
            ),
            *("INFO rule 1", "INFO folder C:\\Users\\Zoë\\My Games", "INFO evaluate 3,4", ""),
            *("BOARD", *FOUR, ("DONE", "7,3")),
            *(
                ("TAKEBACK 7,3", "OK"),
                ("TAKEBACK 2,3", "OK"),
                ("TAKEBACK 2,3", "ERROR .*"),
                ("turn 7,3", "2,3"),
            ),
            *(
                ("RESTART", "OK"),
                ("TURN 7,3", MOVE),
                ("TURN 7,3", "ERROR .*taken"),
                ("TURN 20,0", "ERROR .*off the board"),
            ),
            *(
                ("HELLO", "UNKNOWN .*"),
                ("RECTSTART 9,6", "OK"),
                ("PLAY 8,5", "8,5"),
                ("TURN 0,0", "[0-8],[0-5]"),
            ),
            "END",
        ],
    ),
    "Gomocup's judge": (
        "\n",
        [
            ("START 15", "OK"),
            *(
                "INFO timeout_turn 100",
                "INFO timeout_match 180000",
                "INFO max_memory 1073741824",
                "INFO game_type 2",
                "INFO rule 4",
            ),
            *("INFO time_left 179000", "BOARD", *DOUBLE_FOUR, ("DONE", r"(?!7,7$)\d+,\d+")),
            *("SWAP2BOARD", "7,7", ("DONE", "UNKNOWN .*")),
            *(("RESTART", "OK"), "INFO time_left -5", ("BEGIN", MOVE)),
        ],
    ),
}


def assert_replies(printed, transcript):
    replies = [line for line in printed if not line.startswith("MESSAGE ")]
    expected = [line[1] for line in transcript if isinstance(line, tuple)]
    for reply, pattern in zip(replies, expected, strict=True):
        assert re.fullmatch(pattern, reply), replies


def sent_by(manager):
    newline, transcript = TRANSCRIPTS[manager]
    return [(line if isinstance(line, str) else line[0]) + newline for line in transcript]


@pytest.mark.parametrize("manager", TRANSCRIPTS)
def test_a_transcript_of_each_manager(small_run, manager):
    config = playing_config(GomokuConfig, read_model(small_run), {"board.connect": 5})
    engine = GomocupEngine(snapshot_in(small_run), config, timed=True)
    engine.compile()
    session = Session(engine.choose, "freestyle", time.monotonic())
    assert_replies(list(session.replies(sent_by(manager))), TRANSCRIPTS[manager][1])


def test_the_real_process_answers_alike_and_waits_for_neither_torch_nor_gymnasium(small_run):
    typed, env = "".join(sent_by("Piskvork")), {"PYTHONPROFILEIMPORTTIME": "1"}
    result = launch.run("hpcrl.gomoku", "engine", small_run, "board.connect=5", stdin=typed, env=env)
    assert_replies(result.stdout.splitlines(), TRANSCRIPTS["Piskvork"][1])
    assert all(line.startswith("import time:") for line in result.stderr.splitlines())
    imported = {line.split()[-1] for line in result.stderr.splitlines()}
    assert "numba" in imported and not imported & {"torch", "gymnasium"}


def test_pbrain_finds_its_model_and_searches_exactly_as_much_as_told(small_run, tmp_path):
    shutil.copy(shutil.which("pbrain-hpcrl", path=launch.PATH), tmp_path / "pbrain-mine")
    board = ["BOARD", *DOUBLE_FOUR, "DONE"]
    command = [tmp_path / "pbrain-mine", "board.connect=5", "search.simulations=500", "search.considered=225"]
    options = {"env": launch.environment(), "cwd": "/", "text": True, "capture_output": True}
    opening = "START 15\nTURN 7,7"
    shipped = subprocess.run([command[0], "pretrained", *command[1:]], input=opening, **options).stdout
    assert subprocess.run(command, input=opening, **options).stdout == shipped
    shutil.copy(small_run / "best.h5", tmp_path)
    assert subprocess.run(command, input=opening, **options).stdout != shipped
    typed = ["START 15", *board, "INFO rule 4", *board, "RESTART", "BEGIN"]
    lines = subprocess.run(command, input="\n".join(typed), **options).stdout.splitlines()
    assert lines[:3] == ["OK", "MESSAGE 0 simulations, win rate 100%", "7,7"]
    assert lines[4] != "7,7" and lines[6].startswith("MESSAGE 500 simulations")


def test_before_its_kernels_are_compiled_the_engine_still_wins_blocks_and_keeps_the_rule():
    config = GomokuConfig()
    brain = GomocupEngine(untrained(config.network, 0), config, timed=True)

    def move(own, other, rule="freestyle"):
        stones = dict.fromkeys(points(own, Rules(15, 15)), OWN) | dict.fromkeys(
            points(other, Rules(15, 15)), OPPONENT
        )
        point, remark = brain.choose(MoveRequest(15, 15, rule, stones, 0.0, 0))
        assert "no search" in remark
        return point

    assert move("a1b1c1d1", "a3b3c3d3") == 4
    assert move("f8g8h6h7m13", "i9j10k11l12a1") == 112
    assert move("f8g8h6h7m13", "i9j10k11l12a1", "renju") != 112


def converse(lines, started=None):
    """Return the replies of a player that takes the first free point, and the requests put to it."""
    requests = []

    def choose(request):
        requests.append((request, time.monotonic()))
        return min(set(range(request.width * request.height)) - request.stones.keys()), "first"

    return list(Session(choose, "freestyle", started or time.monotonic()).replies(lines)), requests


@pytest.mark.parametrize(
    ("info", "most"),
    [
        (["timeout_turn 0", "time_left 99999"], 0),
        (["timeout_turn 1000", "time_left 2147483647"], 0.95),
        (["timeout_turn 30000", "time_left 4000"], 0.2),
        (["timeout_turn 30000", "time_left -3"], 0),
        (["timeout_turn 30000", "timeout_match 104000"], 0.2),  # Start-up has used 100 s of it.
    ],
)
def test_the_deadline_keeps_both_clocks(info, most):
    before = time.monotonic()
    _, [(request, asked)] = converse(["START 15", *(f"INFO {line}" for line in info), "BEGIN"], before - 100)
    assert before + 0.5 * most <= request.deadline <= asked + most


def test_an_unusable_setting_is_reported_at_the_next_move_request():
    lines = [
        "START 9",
        "INFO timeout_turn soon",
        "BEGIN",
        "BEGIN",
        "INFO rule 8",
        "TURN 5,5",
        "INFO rule 6",
        "TURN 5,5",
    ]
    replies, requests = converse(lines)
    assert [reply.split()[0] for reply in replies] == [
        "OK",
        "ERROR",
        "MESSAGE",
        "0,0",
        "ERROR",
        "MESSAGE",
        "1,0",
    ]
    assert requests[-1][0].rule == "renju"


words = st.sampled_from(
    [
        "START",
        "start",
        "RECTSTART",
        "RESTART",
        "BEGIN",
        "TURN",
        "BOARD",
        "DONE",
        "TAKEBACK",
        "PLAY",
        "INFO rule",
        "INFO",
        "",
    ]
)
arguments = st.one_of(st.lists(st.integers(-1, 7).map(str), max_size=3).map(",".join), st.text(max_size=5))


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.tuples(words, arguments).map(" ".join), max_size=40))
def test_any_input_gets_well_formed_replies_and_the_engine_plays_on(lines):
    lines = [line for line in lines if line.upper().split()[:1] != ["END"]]
    replies, requests = converse(["START 5", *lines, "DONE", "INFO rule 0", "START 6", "TURN 0,0"])
    assert all(re.fullmatch(r"OK|\d+,\d+|(ERROR|UNKNOWN|MESSAGE) [ -~]+", reply) for reply in replies)
    assert replies[-1] == "1,0" and requests[-1][0].stones == {0: OPPONENT}
