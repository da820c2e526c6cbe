import copy

import torch

from hpcrl.nn.muon import FlatMuon


def test_muon_matches_torch_and_leaves_the_rest_to_adamw():
    torch.manual_seed(0)
    ours = torch.nn.Sequential(*(torch.nn.Linear(*sides) for sides in ((12, 4), (4, 12), (12, 4), (4, 12))))
    theirs, start = copy.deepcopy(ours), copy.deepcopy(ours.state_dict())
    flat = FlatMuon(ours, [layer.weight for layer in ours[:3]], weight_decay=0.1)
    shared = {"lr": 0.01, "weight_decay": 0.1}
    matrices = [layer.weight for layer in theirs[:3]]
    peers = (
        torch.optim.Muon(matrices, momentum=0.9, adjust_lr_fn="match_rms_adamw", **shared),
        torch.optim.AdamW([theirs[3].weight, *(layer.bias for layer in theirs)], **shared),
    )
    for _ in range(5):
        for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            other.grad = torch.randn_like(other)
            mine.grad.copy_(other.grad)
        flat.step(0.01)
        for peer in peers:
            peer.step()
    for name, weight in ours.state_dict().items():
        moved, error = weight - start[name], weight - theirs.state_dict()[name]
        assert error.norm() < 0.03 * moved.norm(), name  # torch orthogonalises in bfloat16.


def test_a_stack_moves_as_its_matrices_would_alone():
    torch.manual_seed(0)
    start, gradient = torch.randn(2, 3, 8, 5)
    stacked, apart = (torch.nn.ParameterList(parts) for parts in ([start.clone()], list(start.clone())))
    for network in stacked, apart:
        flat = FlatMuon(network, list(network), weight_decay=0.1)
        flat.gradient.copy_(gradient.flatten())
        flat.step(0.1)
    torch.testing.assert_close(stacked[0], torch.stack(list(apart)))
    assert not stacked[0].allclose(start, atol=1e-3)
