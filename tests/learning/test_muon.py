import copy

import torch

from hpcrl.learning.muon import FlatMuon


def test_muon_matches_torch_and_leaves_the_rest_to_adamw():
    torch.manual_seed(0)
    ours = torch.nn.Sequential(*(torch.nn.Linear(*sides) for sides in ((12, 4), (4, 12), (12, 4))))
    theirs, start = copy.deepcopy(ours), copy.deepcopy(ours.state_dict())
    flat = FlatMuon(ours, [ours[0].weight, ours[2].weight], weight_decay=0.1)
    shared = {"lr": 0.01, "weight_decay": 0.1}
    matrices = [theirs[0].weight, theirs[2].weight]
    peers = (
        torch.optim.Muon(matrices, momentum=0.9, adjust_lr_fn="match_rms_adamw", **shared),
        torch.optim.AdamW([theirs[1].weight, *(layer.bias for layer in theirs)], **shared),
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
