"""Muon (Jordan et al. 2024): a matrix moves along its momentum, with the singular values made alike."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from hpcrl.nn import devices
from hpcrl.nn.newton_schulz import ITERATIONS, QUINTIC, SMALLEST_NORM, move_matrices
from hpcrl.nn.optim import FlatAdamW

MOMENTUM = 0.9
ADAMW_STEP = 0.2  # The usual size of AdamW's step, in learning rates. Matching it lets both share one rate.
WIDEST_FOR_KERNEL = 64  # On a matrix's shorter side. Larger ones are left to torch.


def orthogonalised(matrices: Tensor) -> Tensor:
    """Bring the singular values of [N, rows, columns] near 1 by Newton-Schulz iteration."""
    linear, cubic, quintic = QUINTIC
    matrices = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=SMALLEST_NORM)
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
        places = torch.arange(len(self.parameters), device=self.parameters.device)
        by_shape: dict[torch.Size, list[Tensor]] = {}  # Matrices of one shape are moved together.
        for stack in matrices:
            for matrix in stack.detach().unbind() if stack.ndim == 3 else [stack]:
                own = places.narrow(0, int(matrix.storage_offset()), matrix.numel()).view(len(matrix), -1)
                tall = own if len(own) >= len(own.T) else own.T  # The same result, by a smaller Gram matrix.
                by_shape.setdefault(tall.shape, []).append(tall)
        self._places = [torch.stack(alike) for alike in by_shape.values()]

    def _move(self, learning_rate: float | Tensor, earlier_steps: Tensor) -> None:
        before = self.parameters.clone()
        super()._move(learning_rate, earlier_steps)
        nesterov = self.gradient.lerp(self._mean, MOMENTUM)
        kept = 1 - learning_rate * self._weight_decay
        for places in self._places:
            step = learning_rate * ADAMW_STEP * math.sqrt(places.shape[1])
            if devices.on_cpu(places.device) and places.shape[2] <= WIDEST_FOR_KERNEL:
                vectors = self.parameters.numpy(), before.numpy(), nesterov.numpy()
                move_matrices(*vectors, places.numpy(), float(step), float(kept))
            else:
                direction = orthogonalised(nesterov[places].mT).mT
                self.parameters[places] = kept * before[places] - step * direction
