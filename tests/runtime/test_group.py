import dataclasses
from pathlib import Path

import numpy as np
import psutil
import pytest

import hpcrl
from hpcrl.runtime.comm.group import finish, on_every_rank
from hpcrl.runtime.comm.router import FAN_OUT, relay_targets
from hpcrl.runtime.comm.transport import Transport
from hpcrl.runtime.errors import UsageError
from tests.runtime.toy import app as toy


@pytest.mark.mpi
def test_collectives_with_mpi_started_for_one_thread(world):
    from mpi4py import MPI

    count = world.size
    assert count > 1 and MPI.Query_thread() == MPI.THREAD_FUNNELED
    total = finish(world.sum(np.full(300_000, world.rank + 1.0)))
    assert (total == count * (count + 1) / 2).all()
    assert finish(world.gather("x" * world.rank)) == ["x" * rank for rank in range(count)]
    assert finish(world.broadcast({"from": world.rank}, root=1)) == {"from": 1}
    assert finish(world.any(world.rank == 1)) and not finish(world.any(False))

    node = finish(world.on_this_node())
    shared = finish(node.shared_array((node.size,), np.int64))
    shared[node.rank] = node.rank**2
    finish(node.barrier())
    assert shared.tolist() == [rank**2 for rank in range(node.size)]
    (segment,) = (part.path for part in psutil.Process().memory_maps() if "/dev/shm/hpcrl-" in part.path)
    del shared
    assert not Path(segment.removesuffix(" (deleted)")).exists()
    assert segment not in [part.path for part in psutil.Process().memory_maps()]
    with pytest.raises(UsageError, match="must have room"):
        finish(node.shared_array((2**50,), np.uint8))

    def refuse_on_rank_1():
        if world.rank == 1:
            raise UsageError("from rank 1")

    with pytest.raises(UsageError, match="from rank 1"):
        on_every_rank(world, refuse_on_rank_1, doing="testing")


@pytest.mark.mpi
def test_large_and_small_messages_arrive_in_order(world):
    transport, sizes, arrived = Transport(world), [3_000_000, 1, 70_000, 2], []
    for size in sizes:
        transport.send((world.rank + 1) % world.size, np.full(size, world.rank))
    while len(arrived) < len(sizes):
        arrived += transport.arrivals()
    transport.close()
    assert [len(array) for _, array in arrived] == sizes
    assert all(
        (array == source).all() and source == (world.rank - 1) % world.size for source, array in arrived
    )


@pytest.mark.parametrize("origin", [0, 517])
def test_a_publication_reaches_each_reader_once_and_each_node_once(origin):
    hosts = [f"node{rank // 40}" for rank in range(1000)]
    readers = range(3, 1000)
    hops, crossings, frontier = {origin: 0}, 0, [origin]
    for rank in frontier:
        targets = relay_targets(rank, origin, readers, hosts)
        assert len(targets) <= 2 * FAN_OUT and not hops.keys() & targets
        hops |= dict.fromkeys(targets, hops[rank] + 1)
        crossings += sum(hosts[target] != hosts[rank] for target in targets)
        frontier += targets
    assert hops.keys() == {origin, *readers} and crossings == 24 and max(hops.values()) <= 6


@pytest.mark.mpi
def test_the_first_rank_calls_back_whichever_leads_and_all_ranks_end_alike(world, tmp_path):
    app = dataclasses.replace(toy.APP, plan=lambda config, ranks: {"learner": [2], "worker": [0, 1]})
    settings = {"run.dir": finish(world.broadcast(tmp_path)), "run.steps": 10**9}
    rows = []
    hpcrl.train(app, settings, callback=lambda row: rows.append(row) or row["steps"] < 20)
    assert bool(rows) == (world.rank == 0)
    with pytest.raises(RuntimeError if world.rank else ZeroDivisionError):
        hpcrl.train(app, settings, callback=lambda row: 1 / 0)
