"""Running a network on a GPU."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from hpcrl.nn.devices import Download
from hpcrl.nn.graphs import Graphed, Outputs, Padded, padded_size
from hpcrl.rl.inference import Future, TorchInference

FEWEST_ROWS = 32  # A GPU takes as long for fewer.


class DeviceInference(TorchInference):
    """`submit` returns at once, so the caller can prepare another batch meanwhile.

    Batches are padded to a few sizes, each with a CUDA graph, so a row's outputs must not depend on the rest.
    A network may have `static_sizes(inputs)`, whose results are further arguments of its `forward`.
    """

    def __init__(self, network: torch.nn.Module, device: torch.device, *, capture: bool = True) -> None:
        super().__init__(network)
        self._pads = capture
        self._evaluate = Graphed(self._forward, device, "inference", capture=capture)

    def submit(self, inputs: NDArray[Any]) -> Future:
        rows = padded_size(len(inputs), FEWEST_ROWS) if self._pads else len(inputs)
        outputs = self._evaluate(Padded(inputs, rows), *static_sizes(self._network, torch.from_numpy(inputs)))
        downloads = [Download(output[: len(inputs)]) for output in outputs]
        last = downloads[-1]
        return Future(tuple(download.array for download in downloads), last.wait, last.is_done)

    @torch.no_grad()
    def _forward(self, inputs: Tensor, *sizes: int) -> Outputs:
        return tuple(output.float() for output in self._network(inputs, *sizes))


def static_sizes(network: Any, inputs: Tensor) -> tuple[int, ...]:
    """Return the sizes inside a network that depend on its inputs. A graph needs them beforehand."""
    return network.static_sizes(inputs) if hasattr(network, "static_sizes") else ()
