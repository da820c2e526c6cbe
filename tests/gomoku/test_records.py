import contextlib
import dataclasses
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcrl.gomoku.records import picture, pos, psq, sgf
from hpcrl.gomoku.records.files import check_destination, read_records, write_records
from hpcrl.gomoku.records.record import InvalidRecord, Record, name_of
from hpcrl.runtime.errors import UsageError
from tests import launch

seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)
REAL = launch.ROOT.parent / "shared/data/gomocup"
real_files = pytest.mark.skipif(not REAL.is_dir(), reason="Gomocup's records are not beside this checkout")
PSQ = "Piskvorky 15x15, 11:11, 0\n8,8,10\n9,9,200\n1,15,3\nAnn\nBjörn\n-1\n2,Renju\n"
SGF = "(;FF[4]GM[4]SZ[15]RU[4]\nPB[Ann]PW[Björn]\n;B[hh]\n;W[ii]\n;B[ao])\n"
GAME = Record(15, 15, ((7, 7), (8, 8), (0, 14)), "renju", "Ann", "Björn")


@st.composite
def records(draw, names):
    width, height = draw(st.integers(5, 22)), draw(st.integers(5, 22))
    moves = draw(
        st.lists(st.tuples(st.integers(0, width - 1), st.integers(0, height - 1)), unique=True, max_size=30)
    )
    rule = draw(st.sampled_from([None, "freestyle", "standard", "renju", "caro"]))
    return Record(
        width,
        height,
        tuple(moves),
        rule,
        draw(names),
        draw(names),
        draw(st.sampled_from([None, 1, 0, -1])),
        draw(names),
    )


@real_files
def test_every_real_record_replays_as_its_collection_says():
    rows = [
        [cell.strip() for cell in line.split("|")[1:6]]
        for line in (REAL / "README.md").read_text().splitlines()
        if ".psq |" in line
    ]
    assert len(rows) == len(read_records(REAL, 15)) >= 12
    for name, size, rule, count, result in rows:
        (record,) = read_records(REAL / name, 15)
        assert record.rule in (None, rule) and (record.width, len(record.moves)) == (int(size), int(count))
        expected = {"black": 1, "white": -1, "draw": 0}.get(result.partition(",")[0])
        assert record.replay().outcome == record.replay(rule).outcome == expected
        assert not expected or result.endswith(name_of(record.moves[-1]))
        assert record.black and sgf.parse(sgf.compose(record), "") == [
            psq.parse(psq.compose(record), "")
        ] == [record]


@real_files
def test_the_real_renju_game_stops_at_a_forbidden_block():
    (record,) = read_records(REAL / "2023-renju-b.psq", 15)
    assert record.replay().forbidden(4 * 15 + 13) == "a double three"


@seeded
@given(st.lists(records(st.text()), min_size=1, max_size=3))
def test_records_survive_sgf(games):
    assert sgf.parse("".join(map(sgf.compose, games)), "") == games


@seeded
@given(records(st.text("ab1-[é\\", max_size=6)))
def test_records_survive_psq_and_pos(record):
    assert psq.parse(psq.compose(record), "") == dataclasses.replace(record, outcome=None, comment="")
    assert (pos.points("".join(map(name_of, record.moves))) or ()) == record.moves


@seeded
@given(records(st.one_of(st.text(), st.sampled_from(["3,4", "3,4,5", "1,Renju", "a\n5,5"]))))
def test_no_name_becomes_a_move_or_a_rule_in_psq(record):
    read = psq.parse(psq.compose(record), "")
    assert (read.moves, read.rule) == (record.moves, record.rule)


@seeded
@given(
    st.sampled_from([PSQ, SGF, "h8i9\n0,0, 1,-1"]),
    st.integers(0, 70),
    st.integers(0, 9),
    st.text("()[];\\,:-x019BWAhz \n²", max_size=6),
)
def test_damaged_text_gives_a_record_or_a_broken_record_and_nothing_else(text, start, cut, inserted):
    text = text[:start] + inserted + text[start + cut :]
    for parse in (
        lambda: [psq.parse(text, "")],
        lambda: sgf.parse(text, ""),
        lambda: pos.parse(text, "", 15),
    ):
        with contextlib.suppress(InvalidRecord):
            assert all(len(record.replay().moves) == len(record.moves) for record in parse())


def test_names_with_brackets_backslashes_and_accents_survive_a_file(tmp_path):
    record = dataclasses.replace(GAME, black="Zoë [GM] \\", white="a\\]);B[aa] 五子棋")
    write_records(tmp_path / "game.sgf", [record])
    assert read_records(tmp_path / "game.sgf", 15) == [record]
    assert "PB[Zoë [GM\\] \\\\]" in (tmp_path / "game.sgf").read_text()


@pytest.mark.parametrize("text", [PSQ, SGF])
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\n\n"), ("cp1252", " \r")]
)
def test_a_file_reads_alike_however_it_was_saved(tmp_path, text, encoding, newline):
    (tmp_path / "GAME.TXT").write_bytes(text.replace("\n", newline).encode(encoding))
    assert read_records(tmp_path / "GAME.TXT", 15) == [GAME]


@pytest.mark.parametrize(
    ("encoding", "name"), [("Shift_JIS", "表ゾ"), ("GBK", "五子棋"), ("unheard-of", "Zoë")]
)
def test_sgf_is_read_in_the_encoding_that_it_declares(tmp_path, encoding, name):
    """The second bytes of the Japanese name are those of a backslash and a closing bracket."""
    text = SGF.replace("FF[4]", f"FF[4]CA[{encoding}]").replace("Björn", name)
    (tmp_path / "a.sgf").write_bytes(text.encode(encoding.replace("unheard-of", "cp1252")))
    assert read_records(tmp_path / "a.sgf", 15) == [dataclasses.replace(GAME, white=name)]


def test_a_film_adds_one_stone_to_each_frame():
    frames = list(picture.positions(GAME))
    changed = [np.argwhere((a != b).any(axis=2)) for a, b in itertools.pairwise(frames)]
    (first_y, first_x), (second_y, second_x), (third_y, third_x) = (where.mean(axis=0) for where in changed)
    cell = second_x - first_x
    assert all(np.ptp(where, axis=0).max() < 1.1 * cell for where in changed)
    assert [second_y - first_y, third_y - first_y, third_x - first_x] == pytest.approx(
        [cell, 7 * cell, -7 * cell], rel=0.05
    )


def test_forms_found_in_the_wild():
    varied = "mail header\n(;GaMe[4]SZ[15]XX[a][b]C[(;W[aa\\])];B[hh](;W[ii](;B[ao])(;B[bb]))(;W[cc]))"
    varied += "(;SZ[20]RE[W+R]AB[aa];W[bb];B[])"
    first, second = sgf.parse(varied, "")
    assert first.moves == GAME.moves and (second.width, second.moves, second.outcome) == (
        20,
        ((0, 0), (1, 1)),
        -1,
    )
    assert [record.moves for record in pos.parse("H8 I9 a15\n\n0,0, 1,1, -7,7", "", 15)] == [GAME.moves] * 2
    second_began = psq.parse("Piskvorky 15x15, 0:5, 1\n8,8\n9,9\nAnn\nBob\n0", "")
    assert (second_began.black, second_began.moves) == ("Bob", GAME.moves[:2])


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("a.psq", PSQ.replace("9,9,200", "9,x,200"), "line 3: expected a move"),
        ("a.psq", PSQ.replace("1,15,3", "8,8,3"), "line 4: move 3 is on h8, which is taken"),
        ("a.psq", PSQ.replace("1,15,3", "1,16,3"), "line 4: move 3 is off the 15x15 board"),
        ("a.psq", PSQ.replace("15x15", "99x99"), "line 1: the board is 99x99"),
        ("a.psq", "", "line 1: expected a header"),
        ("a.sgf", SGF + SGF.replace("W[ii]", "B[ii]"), "line 9: move 2 has the wrong colour"),
        ("a.sgf", SGF.replace("[ao])", "[ao"), "line 5: a value has no closing"),
        ("a.sgf", SGF.replace("GM[4]", "GM[1]KM[6.5]"), r"line 1: GM\[1\] is another game"),
        ("a.sgf", SGF.replace("GM[4]", "GM[3]"), r"line 1: GM\[3\] is another game"),
        ("a.pos", "h8i9\na1b1a2b2a3b3a4b4a5b5", "line 2: move 10 comes after the end"),
    ],
)
def test_a_broken_record_is_named_with_its_line(tmp_path, name, text, complaint):
    (tmp_path / name).write_text(text)
    with pytest.raises(InvalidRecord, match=f"{name}, {complaint}"):
        for record in read_records(tmp_path, 15):
            record.replay()


def test_records_never_replace_a_file(tmp_path):
    (tmp_path / "mine.sgf").write_text("mine")
    for place, games in (
        (tmp_path / "mine.sgf", 1),
        (tmp_path, 1),
        (tmp_path / "one.psq", 2),
        (tmp_path / "mine.sgf/x", 1),
    ):
        with pytest.raises(UsageError):
            check_destination(place, games)


@pytest.mark.parametrize("root", ["GM[1]KM[0.0]RU[4]", "GM[5]RU[Taraguchi-10]", "GM[4]RU[RIF]5A[kk][gi]"])
def test_renju_as_editors_and_servers_write_it(root):
    assert sgf.parse(SGF.replace("RU[4]", "").replace("GM[4]", root), "") == sgf.parse(SGF, "")


def test_an_unknown_rule_gets_a_warning(capsys):
    assert sgf.parse(SGF.replace("RU[4]", "RU[House rules]"), "")[0].rule is None
    assert "'house rules' of a record is unknown" in capsys.readouterr().err


@pytest.mark.parametrize(
    "declared, actual, name", [("GB2312", "gbk", "高強"), ("Shift_JIS", "cp932", "髙橋")]
)
def test_text_beyond_the_declared_encoding_is_read_in_its_superset(tmp_path, declared, actual, name):
    text = SGF.replace("FF[4]", f"FF[4]CA[{declared}]").replace("Björn", name)
    (tmp_path / "a.sgf").write_bytes(text.encode(actual))
    assert read_records(tmp_path / "a.sgf", 15)[0].white == name
