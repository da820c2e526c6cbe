from types import SimpleNamespace

import psutil
import pytest
import torch

from hpcrl.nn.distributed import TorchGroup, all_reduce_gradients, all_reduce_mean, data_parallel
from hpcrl.nn.optim import FlatAdamW
from hpcrl.runtime.comm.group import finish
from hpcrl.runtime.report.metrics import Metrics
from hpcrl.runtime.settings import RunSettings


def summed_gradients(job):
    """Check that the sum over shards is the gradient of the whole batch."""
    world = job.group
    torch.manual_seed(0)
    network, batch = torch.nn.Linear(3, 2), torch.randn(4 * world.size, 3)
    optimiser = FlatAdamW(network)
    network(batch).square().sum().backward()
    whole = optimiser.gradient.clone()
    optimiser.gradient.zero_()

    network(batch[world.rank :: world.size]).square().sum().backward()
    totals = yield from all_reduce_gradients(world, optimiser, [4, world.rank])

    torch.testing.assert_close(optimiser.gradient, whole)
    assert totals.tolist() == [len(batch), sum(range(world.size))]
    tensors = [torch.full((2, 1), float(world.rank)), torch.ones(3)]
    yield from all_reduce_mean(world, tensors)
    torch.testing.assert_close(tensors, [torch.full((2, 1), (world.size - 1) / 2), torch.ones(3)])


def trainer(world, gpus):
    job = SimpleNamespace(group=world, role="trainer", index=world.rank, device="cpu", metrics=Metrics())
    job.gpus_of = lambda role: gpus
    return job


def listening():
    return {port.laddr for port in psutil.Process().net_connections() if port.status == psutil.CONN_LISTEN}


def check_that_gloo_stays_on_this_node_and_ends_with_a_trainer_that_raises(world):
    before = listening()

    def training():
        assert [address.ip for address in listening() - before] in (["127.0.0.1"], ["::1"])
        yield from world.barrier()
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        finish(data_parallel(trainer(world, [None]), RunSettings(all_reduce="gloo"), training()))
    assert not torch.distributed.is_initialized() and listening() == before


@pytest.mark.mpi
@pytest.mark.slow
def test_gradients_are_summed_by_mpi_by_gloo_and_by_mpi_when_nccl_does_not_start(world, capsys):
    check_that_gloo_stays_on_this_node_and_ends_with_a_trainer_that_raises(world)
    own_gpus = [f"gpu{rank}" for rank in range(world.size)]
    for choice, gpus, used in (
        ("auto", ["shared"] * world.size, None),
        ("mpi", own_gpus, None),
        ("gloo", [None] * world.size, "gloo"),
        ("auto", own_gpus, "mpi"),  # These trainers are on CPUs, which NCCL refuses.
        ("gloo", [None] * world.size, "gloo"),
    ):
        job = trainer(world, gpus)
        finish(data_parallel(job, RunSettings(all_reduce=choice), summed_gradients(job)))
        assert job.metrics.values().get("all_reduce") == used
        assert (
            isinstance(job.group, TorchGroup) == (used == "gloo") and not torch.distributed.is_initialized()
        )
        assert ("nccl did not start" in capsys.readouterr().err) == (used == "mpi" and world.rank == 0)
