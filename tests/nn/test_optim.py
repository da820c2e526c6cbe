import copy

import numpy as np
import pytest
import torch

from hpcrl.nn.adam import Adam
from hpcrl.nn.optim import FlatAdamW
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


def test_the_numpy_adam_matches_torch_across_a_resume():
    rng = np.random.default_rng(0)
    ours = rng.normal(size=7)
    theirs = torch.tensor(ours, requires_grad=True)
    adam, peer = Adam(ours), torch.optim.Adam([theirs], lr=0.01)
    for step in range(6):
        if step == 3:
            saved, adam = adam.state(), Adam(ours)
            adam.restore(saved)
        gradient = rng.normal(size=7)
        adam.step(gradient, 0.01)
        theirs.grad = torch.tensor(gradient)
        peer.step()
    np.testing.assert_allclose(ours, theirs.detach().numpy(), rtol=1e-10)
