"""What roles set for the whole process, and putting it back for a program that goes on after a run."""

import contextlib
import gc
import os
import sys
from collections.abc import Iterator
from typing import Any

from threadpoolctl import threadpool_limits

from hpcrl.runtime import heap
from hpcrl.runtime.comm import hardware
from hpcrl.runtime.errors import say_once
from hpcrl.runtime.store.files import pin_directory, unpin_directory

_VARIABLES = "OMP_NUM_THREADS", "WANDB_ERROR_REPORTING"


@contextlib.contextmanager
def restoring_the_process() -> Iterator[None]:
    """Run a block in the state that a new process has, and then give the caller its own state back."""
    with contextlib.ExitStack() as undo:
        undo.callback(heap.give_back_freed_memory)
        undo.enter_context(_collecting_garbage())
        undo.callback(gc.enable if gc.isenabled() else gc.disable)
        undo.callback(say_once.cache_clear)  # The next run has warnings of its own.
        undo.callback(unpin_directory)
        pin_directory()
        undo.enter_context(threadpool_limits(1, "blas"))  # numpy would use every core on every rank.
        if torch := sys.modules.get("torch"):
            _set_torch_aside(torch, undo)
        else:
            undo.callback(_reset_torch)
        for name in _VARIABLES:
            undo.callback(_restore_variable, name, os.environ.get(name))
        yield


@contextlib.contextmanager
def _collecting_garbage() -> Iterator[None]:
    """Free a run's roles, which refer to each other and hold the replay.

    The caller's objects are left out of the search. With torch loaded, they take a third of a second.
    """
    modules = len(sys.modules)
    gc.freeze()
    try:
        yield
    finally:
        if len(sys.modules) > modules:  # `import_code` may have frozen some of the run's objects too.
            gc.unfreeze()
        gc.collect()
        gc.unfreeze()


def _set_torch_aside(torch: Any, undo: contextlib.ExitStack) -> None:
    """Give a run torch's defaults in place of the caller's settings, and have `undo` put those back."""
    if torch.cuda.is_initialized():
        undo.callback(torch.cuda.set_device, torch.cuda.current_device())
        undo.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
    else:
        undo.callback(torch.cuda.manual_seed_all, torch.initial_seed())
    undo.callback(torch.set_rng_state, torch.get_rng_state())
    undo.callback(torch.set_num_threads, torch.get_num_threads())
    undo.callback(torch.set_flush_denormal, _flushes_denormals(torch))
    undo.enter_context(_keeping_precision(torch))
    undo.callback(torch.set_default_dtype, torch.get_default_dtype())
    torch.set_default_dtype(torch.float32)
    if torch.empty(0).device.type != "cpu":  # Any choice of a device slows every call, even the CPU's.
        undo.enter_context(torch.device("cpu"))
    undo.enter_context(torch.inference_mode(False))
    undo.enter_context(torch.enable_grad())
    for device in "cpu", "cuda":
        undo.callback(torch.set_autocast_enabled, device, torch.is_autocast_enabled(device))
        torch.set_autocast_enabled(device, False)


@contextlib.contextmanager
def _keeping_precision(torch: Any) -> Iterator[None]:
    """torch has an older and a newer setting for TensorFloat-32, and raises if it reads two that disagree."""
    products = torch.backends.cuda.matmul
    newer = getattr(products, "fp32_precision", None)
    try:
        older = torch.get_float32_matmul_precision()
    except RuntimeError:
        older = "highest"
    on_cpus = torch.backends.mkldnn.matmul.fp32_precision if newer else None
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(older)
        if newer:
            products.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision = newer, on_cpus


def _flushes_denormals(torch: Any) -> bool:
    smallest = torch.ones(1, dtype=torch.int32, device="cpu").view(torch.float32)
    return bool(smallest * 2 == 0)


def _reset_torch() -> None:
    """If the run was the first to import torch, leave it as an import by the caller would have."""
    if torch := sys.modules.get("torch"):
        torch.seed()
        torch.set_flush_denormal(False)
        torch.backends.cuda.matmul.allow_tf32 = False
        threads = os.environ.get("OMP_NUM_THREADS", "")
        torch.set_num_threads(int(threads) if threads.isdigit() and int(threads) else hardware.whole_cores())


def _restore_variable(name: str, value: str | None) -> None:
    os.environ.pop(name, None)
    if value is not None:
        os.environ[name] = value
