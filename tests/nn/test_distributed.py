import pytest
import torch

from hpcrl.nn.distributed import all_reduce_gradients
from hpcrl.nn.optim import FlatAdamW
from hpcrl.runtime.comm.world import finish


@pytest.mark.mpi
def test_the_sum_over_shards_is_the_gradient_of_the_whole_batch(world):
    torch.manual_seed(0)
    network, batch = torch.nn.Linear(3, 2), torch.randn(4 * world.size, 3)
    optimiser = FlatAdamW(network)
    network(batch).square().sum().backward()
    whole = optimiser.gradient.clone()
    optimiser.gradient.zero_()

    network(batch[world.rank :: world.size]).square().sum().backward()
    totals = finish(all_reduce_gradients(world, optimiser, [4, world.rank]))

    torch.testing.assert_close(optimiser.gradient, whole)
    assert totals.tolist() == [len(batch), sum(range(world.size))]
