import numpy as np
import pytest
import torch
from torch.torch_version import TorchVersion

from hpcrl.alphazero.experience import replay_columns
from hpcrl.alphazero.learning.batches import Batches, make_batch
from hpcrl.gomoku.config import Board, GomokuConfig, Network
from hpcrl.gomoku.training import Gomoku
from hpcrl.nn import graphs
from hpcrl.nn.graphs import Graphed, Padded, padded_size
from hpcrl.nn.muon import FlatMuon
from hpcrl.rl.device_replay import DeviceReplay
from hpcrl.rl.replay import ReplayBuffer
from hpcrl.runtime.errors import Fault
from tests.devices import stand_ins

CPU = torch.device("cpu")


@pytest.fixture
def recorder(monkeypatch):
    return stand_ins.replay_on_cpu(monkeypatch)


def test_sizes_are_few_and_waste_at_most_a_third():
    sizes = [padded_size(count, 32) for count in range(1, 4097)]
    assert all(count <= size <= max(32, 1.5 * count) for count, size in enumerate(sizes, 1))
    assert len(set(sizes)) == 15


def test_a_graph_follows_its_inputs_and_constants_but_not_python(recorder):
    calls = []

    def scaled(numbers, factor):
        calls.append(factor)
        return (numbers * factor * len(calls),)

    graphed = Graphed(scaled, CPU, "scaling")
    found = [graphed(Padded(np.array([n]), 2), 10)[0].tolist() for n in range(1, 6)]
    assert found == [[10, 0], [40, 0], [90, 0], [120, 0], [150, 0]] and recorder.replays == 2
    assert graphed(Padded(np.array([1]), 2), 7)[0].tolist() == [28, 0]


def test_a_failed_capture_warns_once_and_runs_eagerly(recorder, capsys):
    graphed = Graphed(lambda numbers: (numbers * numbers.sum().item(),), CPU, "reading")
    assert [graphed(np.full(1 + n // 5, n))[0][0] for n in range(10)] == [
        0,
        1,
        4,
        9,
        16,
        50,
        72,
        98,
        128,
        162,
    ]
    assert capsys.readouterr().err.count("warning: reading runs more slowly") == 1


def test_a_failed_capture_ends_the_run_where_torch_would_not_survive_it(recorder, monkeypatch):
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.12.1+cu126"))
    graphed = Graphed(lambda numbers: (numbers * numbers.sum().item(),), CPU, "reading")
    with pytest.raises(Fault, match=r"torch 2\.12\.1.* HPCRL_CUDA_GRAPHS=0"):
        for _ in range(3):
            graphed(np.ones(1))


def test_graphs_can_be_turned_off(monkeypatch):
    monkeypatch.setenv("HPCRL_CUDA_GRAPHS", "0")
    assert graphs.recorder_for(torch.device("cuda:0")) is None


def test_only_the_graphs_used_last_are_kept(recorder, monkeypatch):
    monkeypatch.setattr(graphs, "MOST_GRAPHS", 2)
    graphed = Graphed(lambda numbers: (numbers + 1,), CPU, "adding")
    for size in (1, 1, 1, 2, 2, 2, 1, 3, 3, 3):
        graphed(np.zeros(size))
    before = recorder.replays
    assert graphed(np.zeros(1))[0] == 1 and recorder.replays == before + 1
    assert graphed(np.zeros(2))[0].sum() == 2 and recorder.replays == before + 1


def test_the_meta_device_catches_a_tensor_on_the_host(monkeypatch):
    stand_ins.check_on_meta(monkeypatch)
    graphed = Graphed(lambda numbers: (numbers @ torch.ones(2),), torch.device("meta"), "misplaced")
    with pytest.raises((AssertionError, RuntimeError), match=r"host|device"):
        for _ in range(2):
            graphed(np.zeros(2, np.float32))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_non_finite_gradient_changes_no_weight_and_is_never_saved(recorder, bad):
    network = torch.nn.Linear(3, 3)
    optimiser = FlatMuon(network, [network.weight], weight_decay=0.1)
    for _ in range(4):
        optimiser.gradient.fill_(1)
        optimiser.step(0.1, max_norm=1)
    before = optimiser.parameters.clone()
    optimiser.gradient[0] = bad
    optimiser.step(0.1, max_norm=1)
    assert torch.equal(optimiser.parameters, before)
    for call in (optimiser.state, lambda: optimiser.step(0.1, max_norm=1)):
        with pytest.raises(Fault, match="non-finite at update 5"):
            call()


def test_the_replay_on_the_device_follows_the_hosts(recorder):
    buffer, rng = ReplayBuffer(10, {"number": ((2,), np.int64)}), np.random.default_rng(0)
    stored = DeviceReplay(buffer, lambda rows: {"doubled": 2 * rows["number"]}, CPU)
    for counts in ([3], [0], [4, 3], [9], [25], [6, 6], [1]):
        for count in counts:
            buffer.add({"number": rng.integers(1000, size=(count, 2))})
        numbers = np.arange(len(buffer))
        np.testing.assert_equal(stored.take(numbers)["doubled"].numpy(), 2 * buffer.take(numbers)["number"])


@pytest.mark.parametrize("rule", ["freestyle", "renju"])
@pytest.mark.parametrize("network", [Network(history=2), Network(lines=False)])
def test_positions_that_are_turned_on_the_device_are_those_that_the_host_encodes(recorder, network, rule):
    game, rng = (
        Gomoku(GomokuConfig(board=Board(size=7, rule=rule), network=network)),
        np.random.default_rng(0),
    )
    window = ReplayBuffer(20, replay_columns(game))
    batches = Batches(game, window, CPU)
    for capacity in (20, 20, 50):
        window.grow(capacity)
        order = rng.permuted(np.tile(np.arange(1, 50), (16, 1)), axis=1)
        rows = {"stones": np.where(order <= 21, order, 0), "ply": np.full(16, 21)}
        window.add(rows | {"policy": rng.random((16, 49)), "result": rng.random(16)})
        numbers, symmetries = rng.integers(len(window), size=32), np.arange(32) % 8
        expected = make_batch(game, window.take(numbers), symmetries)
        torch.testing.assert_close(batches.make(numbers, symmetries), expected, rtol=0, atol=0)
    assert batches._stored
