"""Ways to run the GPU's code without a GPU. Neither runs a CUDA call.

On a CPU, `Replaying` records a function's operations once and then repeats them on the same memory, as a
CUDA graph does. So a Python number that should have changed, or an input that was not copied in place, gives
wrong results. On torch's meta device, reading a tensor raises, and `OneDevice` finds any left on the host.
"""

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from hpcrl.nn import devices, graphs

aten = torch.ops.aten
# These read a tensor on the host, or make one from the host's data.
UNCAPTURABLE = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten.lift_fresh}


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation.overloadpacket in UNCAPTURABLE:
            raise RuntimeError(f"{operation} is not permitted in a capture")
        given = tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}))
        result = operation(*args, **(kwargs or {}))
        if torch.Tag.inplace_view not in operation.tags:
            self.calls.append((operation, given, tree_map_only(Tensor, Tensor.detach, result)))
        return result

    @torch.no_grad()
    def replay(self):
        for operation, (args, kwargs), recorded in self.calls:
            for old, new in zip(tree_leaves(recorded), tree_leaves(operation(*args, **kwargs)), strict=True):
                if isinstance(old, Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


class Replaying:
    def __init__(self):
        self.replays = 0

    def warm_up(self, work):
        return work()

    def capture(self, work):
        with Recording() as recording:
            outputs = work()
        calls = 0

        def replay():
            nonlocal calls
            if calls:  # Recording did the first call's work.
                recording.replay()
                self.replays += 1
            calls += 1
            return outputs

        return replay


class OneDevice(TorchDispatchMode):
    """A function's first call is not checked, since it may copy constants to the device."""

    def __init__(self):
        super().__init__()
        self.checked, self._called, self._is_checking = 0, set(), False

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if self._is_checking:
            tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
            assert all(tensor.is_meta for tensor in tensors), f"{operation} is given a tensor on the host"
            self.checked += 1
        if operation is aten._fused_adamw_.tensor_lr:  # torch has no meta kernel for it.
            return None
        return operation(*args, **(kwargs or {}))

    def warm_up(self, work):
        self._is_checking = work.func in self._called
        self._called.add(work.func)
        with self:
            return work()

    def capture(self, work):
        return lambda: self.warm_up(work)


def replay_on_cpu(patch, *, bfloat16=False):
    """Make the CPU take the GPU's path, and return the recorder."""
    recorder = Replaying()
    patch.setattr(devices, "on_cpu", lambda device: False)
    patch.setattr(devices, "has_bfloat16", lambda device: bfloat16)
    patch.setattr(graphs, "recorder_for", lambda device: recorder)
    return recorder


def check_on_meta(patch):
    """Let the meta device stand for a GPU, whose downloads are all ones. Return the recorder."""
    recorder = OneDevice()
    patch.setattr(devices, "to_host", lambda tensor: torch.ones(tensor.shape))
    patch.setattr(graphs, "recorder_for", lambda device: recorder)
    return recorder
