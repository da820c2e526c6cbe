"""The GPU's code against the CPU's, which is written apart from it."""

import functools

import pytest
import torch

from tests.devices import cases, stand_ins
from tests.devices.cases import CASES, TOLERANCES

EVERY_CASE = pytest.mark.parametrize("name", CASES)


@pytest.fixture(autouse=True)
def one_thread():
    torch.set_num_threads(1)


@functools.cache
def on_the_cpu(name):
    return cases.results(CASES[name], "cpu")


@EVERY_CASE
@pytest.mark.parametrize("bfloat16", [False, True], ids=["float32", "bfloat16"])
def test_replayed_graphs_agree_with_the_cpu(name, bfloat16, monkeypatch, capsys):
    expected = on_the_cpu(name)
    recorder = stand_ins.replay_on_cpu(monkeypatch, bfloat16=bfloat16)
    errors = cases.errors(cases.results(CASES[name], "cpu"), expected)
    assert recorder.replays and "warning" not in capsys.readouterr().err
    tolerances = TOLERANCES if bfloat16 or "gomoku inference" in name else cases.FLOAT32_TOLERANCES
    assert all(error < tolerances[kind] for kind, error in errors.items()), errors


@pytest.mark.parametrize("name", ["actor-critic update, atari", "ppo update, atari"])
def test_a_cpu_learns_from_pictures_in_bfloat16_as_in_float32(name):
    errors = cases.errors(cases.results(CASES[name], "cpu", cpu_bfloat16=True), on_the_cpu(name))
    assert all(0 < error < TOLERANCES[kind] for kind, error in errors.items()), errors


def test_a_cpu_with_bfloat16_acts_exactly_as_one_without():
    name = "actor-critic inference"
    assert (
        cases.errors(cases.results(CASES[name], "cpu", cpu_bfloat16=True), on_the_cpu(name))["outputs"] == 0
    )


@EVERY_CASE
def test_no_tensor_is_misplaced_or_read_on_the_host(name, monkeypatch):
    recorder = stand_ins.check_on_meta(monkeypatch)
    next(CASES[name](torch.device("meta")))
    assert recorder.checked


@pytest.mark.parametrize(
    ("case", "task"), [(cases.unizero_update, [cases.CHOOSING]), (cases.unizero_search, cases.CHOOSING)]
)
def test_experts_work_without_their_routes_being_read(case, task, monkeypatch):
    """They are in no case, since rounding can send a token to another expert."""
    case = functools.partial(case, "model.experts=3", task)
    expected = cases.results(case, "cpu")
    with monkeypatch.context() as patch:
        stand_ins.check_on_meta(patch)
        next(case(torch.device("meta")))
    recorder = stand_ins.replay_on_cpu(monkeypatch)
    assert max(cases.errors(cases.results(case, "cpu"), expected).values()) < 0.04 and recorder.replays


def test_dropout_stays_on_the_device(monkeypatch):
    checked = []
    for rate in (0, 0.1):
        recorder = stand_ins.check_on_meta(monkeypatch)
        next(cases.unizero_update(f"model.dropout={rate}", [cases.CHOOSING], torch.device("meta")))
        checked.append(recorder.checked)
    assert checked[0] < checked[1]


@EVERY_CASE
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_gpu_agrees_with_the_cpu(name, capsys):
    errors = cases.errors(cases.results(CASES[name], "cuda:0"), on_the_cpu(name))
    assert all(error < TOLERANCES[kind] for kind, error in errors.items()), errors
    assert "warning" not in capsys.readouterr().err
