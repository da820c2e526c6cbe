"""Rewards and values as distributions over bins (Pohlen et al. 2018; Schrittwieser et al. 2020)."""

import torch
from torch import Tensor

SLOPE = 0.001


def squash(x: Tensor) -> Tensor:
    """Return the value transform h(x), which grows like a square root."""
    return x.sign() * ((x.abs() + 1).sqrt() - 1) + SLOPE * x


def unsquash(y: Tensor) -> Tensor:
    """Return the inverse of `squash`, in a form that loses nothing to cancellation in float32."""
    shifted = y.abs() + (1 + SLOPE)
    root = 2 * shifted / (1 + (1 + 4 * SLOPE * shifted).sqrt())
    return y.sign() * (root * root - 1)


class Bins(torch.nn.Module):
    centres: Tensor

    def __init__(self, count: int, limit: float) -> None:
        super().__init__()
        self._limit, self._spacing = limit, 2 * limit / (count - 1)
        self.register_buffer("centres", torch.linspace(-limit, limit, count), persistent=False)

    def two_hot(self, x: Tensor) -> Tensor:
        """Return [..., bins]: each number split between the two nearest bins."""
        distances = squash(x).clamp_(-self._limit, self._limit).unsqueeze(-1) - self.centres
        return distances.abs_().mul_(-1 / self._spacing).add_(1).relu_()

    def decode(self, logits: Tensor) -> Tensor:
        return unsquash(logits.softmax(-1) @ self.centres)
