import copy

import pytest
import torch
from scipy.stats import binomtest

from hpcrl.nn.optim import FlatAdamW
from hpcrl.rl.statistics import wilson_interval
from hpcrl.runtime.errors import Fault


def test_flat_adamw_matches_torch():
    torch.manual_seed(0)
    ours = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.Tanh(), torch.nn.Conv2d(4, 2, 1))
    theirs = copy.deepcopy(ours)
    flat = FlatAdamW(ours.to(memory_format=torch.channels_last), weight_decay=0.1)
    peer = torch.optim.AdamW(theirs.parameters(), lr=0.01, weight_decay=0.1)
    for _ in range(5):
        batch = torch.randn(8, 3, 5, 5)
        for network in (ours, theirs):
            network(batch).square().sum().backward()
        flat.step(0.01, max_norm=1.0)
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1.0)
        peer.step()
        peer.zero_grad()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_a_non_finite_gradient_changes_nothing():
    network = torch.nn.Linear(2, 1)
    flat = FlatAdamW(network)
    before = flat.parameters.clone()
    network(torch.tensor([1.0, float("nan")])).sum().backward()
    with pytest.raises(Fault, match="non-finite"):
        flat.step(0.1)
    assert torch.equal(flat.parameters, before)


@pytest.mark.parametrize(("wins", "games"), [(350, 500), (0, 10), (40, 40)])
def test_wilson_interval_matches_scipy(wins, games):
    expected = binomtest(wins, games).proportion_ci(method="wilson")
    assert wilson_interval(wins, games) == pytest.approx(tuple(expected), abs=1e-6)
