"""Muon (Jordan et al. 2024): a matrix moves along its momentum, with the singular values made alike."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from hpcrl.learning.optimiser import FlatAdamW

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
    """Muon for `matrices`, which have one shape and a row for each output, and AdamW for the rest.

    AdamW's first moment is the momentum, so either optimiser can resume from the other's state.
    torch.optim.Muon takes no convolutions, and would import torch's compiler.
    """

    def __init__(self, network: torch.nn.Module, matrices: Sequence[Tensor], *, weight_decay: float) -> None:
        super().__init__(network, weight_decay=weight_decay, betas=(MOMENTUM, 0.999))
        self._places = [(matrix.storage_offset(), matrix.numel(), len(matrix)) for matrix in matrices]

    def _matrices(self, flat: Tensor) -> list[Tensor]:
        return [flat[start : start + count].view(rows, -1) for start, count, rows in self._places]

    def _move(self, learning_rate: float) -> None:
        if not self._places:
            super()._move(learning_rate)
            return
        weights = torch.stack(self._matrices(self.parameters))
        super()._move(learning_rate)
        ahead = torch.stack(self._matrices(self.gradient.lerp(self._mean, MOMENTUM)))  # Nesterov's.
        scale = ADAMW_STEP * math.sqrt(max(weights.shape[1:]))
        weights -= learning_rate * (scale * orthogonalised(ahead) + self._weight_decay * weights)
        for matrix, moved in zip(self._matrices(self.parameters), weights, strict=True):
            matrix.copy_(moved)
