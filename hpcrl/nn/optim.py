"""A network's parameters as one flat vector, and AdamW over it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.optim.adamw import adamw

from hpcrl.nn import devices
from hpcrl.nn.arrays import Weights, require_finite_gradient
from hpcrl.nn.graphs import Graphed, Outputs


def torch_device(device: str, threads: int) -> torch.device:
    """Set torch up for this rank's share of the machine."""
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # Decayed moments turn denormal, which slows a CPU severalfold.
    if device.startswith("cuda"):
        torch.cuda.set_device(device)
        torch.backends.cuda.matmul.allow_tf32 = True
    return torch.device(device)


def weights_of(network: torch.nn.Module) -> Weights:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in network.state_dict().items()}


def load_weights(network: torch.nn.Module, weights: Mapping[str, NDArray[Any]]) -> None:
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})


class FlatAdamW:
    """AdamW (Loshchilov and Hutter 2019) on parameters and gradients that are views of two vectors.

    One vector means one all-reduce and one kernel call a step. torch.optim's classes would also
    import torch's compiler, which costs each rank seconds. Move the network to its device first.
    """

    def __init__(
        self,
        network: torch.nn.Module,
        *,
        weight_decay: float = 0.0,
        betas: tuple[float, float] = (0.9, 0.999),
        epsilon: float = 1e-8,
    ) -> None:
        self._weight_decay, self._betas, self._epsilon = weight_decay, betas, epsilon
        self._trained = {name: one for name, one in network.named_parameters() if one.requires_grad}
        trained = list(self._trained.values())
        self.parameters = torch.empty(sum(p.numel() for p in trained), device=trained[0].device)
        self.gradient = torch.zeros_like(self.parameters)
        self._mean, self._square = torch.zeros_like(self.parameters), torch.zeros_like(self.parameters)
        self.steps = offset = 0
        for parameter in trained:
            view = parameter.size(), parameter.stride(), offset  # Keeps a channels-last layout.
            parameter.data = self.parameters.as_strided(*view).copy_(parameter.data)
            parameter.grad = self.gradient.as_strided(*view)
            offset += parameter.numel()
        device = self.parameters.device
        self._graphed = (
            None if devices.on_cpu(device) else Graphed(self.step_on_device, device, "the optimiser")
        )
        self._norms = devices.Lagged()

    def step(self, learning_rate: float, *, max_norm: float | None = None) -> float:
        """Apply the gradient, clear it, and return its norm. A non-finite one changes no weight, and raises.

        On a GPU nothing waits for the step, so the norm and the error are those of the step before.
        """
        if self._graphed:
            (result,) = self._graphed(np.array([learning_rate, self.steps], np.float32), max_norm)
            self.steps += 1
            return require_finite_gradient(*self._norms.read(result))
        norm = require_finite_gradient(float(torch.linalg.vector_norm(self.gradient)), self.steps + 1)
        if max_norm and norm > max_norm:
            self.gradient *= max_norm / norm
        self._move(learning_rate, self.parameters.new_tensor(self.steps))
        self.steps += 1
        self.gradient.zero_()
        return norm

    def step_on_device(self, numbers: torch.Tensor, max_norm: float | None) -> Outputs:
        """Step within a graph, given the rate and the steps so far. The caller adds to `steps`.

        Returns the norm and the step's number.
        """
        learning_rate, steps = numbers
        norm = torch.linalg.vector_norm(self.gradient)
        is_finite = norm.isfinite()
        if max_norm:
            self.gradient *= (max_norm / norm).clamp(max=1)
        self.gradient.masked_fill_(~is_finite, 0)
        self._move(learning_rate * is_finite, steps.clone())
        self.gradient.zero_()
        return (torch.stack([norm, steps + 1]),)

    def _move(self, learning_rate: float | torch.Tensor, earlier_steps: torch.Tensor) -> None:
        adamw(
            [self.parameters],
            [self.gradient],
            [self._mean],
            [self._square],
            [],
            [earlier_steps],
            fused=True,
            lr=learning_rate,
            beta1=self._betas[0],
            beta2=self._betas[1],
            weight_decay=self._weight_decay,
            eps=self._epsilon,
            amsgrad=False,
            maximize=False,
        )

    def state(self) -> dict[str, Any]:
        if newest := self._norms.newest():
            require_finite_gradient(*newest)
        return {"steps": self.steps, "mean": self._mean.cpu().numpy(), "square": self._square.cpu().numpy()}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.steps = state["steps"]
        self._mean.copy_(torch.from_numpy(np.asarray(state["mean"])))
        self._square.copy_(torch.from_numpy(np.asarray(state["square"])))

    def state_by_name(self) -> dict[str, Any]:
        """Return `state()` with moments like the weights, so that no order of the parameters is stored."""
        moments = {"mean": self._mean, "square": self._square}
        return self.state() | {
            moment: {name: view.numpy(force=True) for name, view in self._views(vector).items()}
            for moment, vector in moments.items()
        }

    def restore_by_name(self, state: Mapping[str, Any]) -> None:
        self.steps = state["steps"]
        for moment, vector in ("mean", self._mean), ("square", self._square):
            for name, view in self._views(vector).items():
                view.copy_(torch.from_numpy(np.asarray(state[moment][name])))

    def _views(self, vector: torch.Tensor) -> dict[str, torch.Tensor]:
        return {
            name: vector.as_strided(one.size(), one.stride(), one.storage_offset())
            for name, one in self._trained.items()
        }
