"""Muon (Jordan et al. 2024): a matrix moves along its momentum, with the singular values made alike."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from hpcrl.nn.optim import FlatAdamW

MOMENTUM = 0.9
ADAMW_STEP = 0.2  # The usual size of AdamW's step, in learning rates. Matching it lets both share one rate.
QUINTIC, ITERATIONS = (3.4445, -4.775, 2.0315), 5


def orthogonalised(matrices: Tensor) -> Tensor:
    """Bring the singular values of [N, rows, columns] near 1 by Newton-Schulz iteration."""
    linear, cubic, quintic = QUINTIC
    matrices = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-12)
    for _ in range(ITERATIONS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices


class FlatMuon(FlatAdamW):
    """Muon for `matrices`, and AdamW for the rest. One with three axes is a stack of matrices.

    AdamW's first moment is the momentum, so either optimiser can resume from the other's state.
    torch.optim.Muon takes no convolutions, and would import torch's compiler.
    """

    def __init__(self, network: torch.nn.Module, matrices: Sequence[Tensor], *, weight_decay: float) -> None:
        super().__init__(network, weight_decay=weight_decay, betas=(MOMENTUM, 0.999))
        self._starts: dict[tuple[int, int], list[int]] = {}  # By shape, since those are moved together.
        for stack in matrices:
            for matrix in stack.detach().unbind() if stack.ndim == 3 else [stack]:
                shape = len(matrix), matrix.numel() // len(matrix)
                self._starts.setdefault(shape, []).append(int(matrix.storage_offset()))

    def _matrices(self, flat: Tensor, shape: tuple[int, int]) -> list[Tensor]:
        return [flat[start : start + math.prod(shape)].view(shape) for start in self._starts[shape]]

    def _move(self, learning_rate: float | Tensor, earlier_steps: Tensor) -> None:
        before = {shape: torch.stack(self._matrices(self.parameters, shape)) for shape in self._starts}
        super()._move(learning_rate, earlier_steps)
        nesterov = self.gradient.lerp(self._mean, MOMENTUM)
        for shape, weights in before.items():
            direction = orthogonalised(torch.stack(self._matrices(nesterov, shape)))
            scale = ADAMW_STEP * math.sqrt(max(shape))
            weights -= learning_rate * (scale * direction + self._weight_decay * weights)
            for matrix, moved in zip(self._matrices(self.parameters, shape), weights, strict=True):
                matrix.copy_(moved)
