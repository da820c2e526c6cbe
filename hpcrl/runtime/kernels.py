"""Compiled functions, with a cache that works from a read-only install and is never stale."""

import atexit
import contextlib
import functools
import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import extending, types

Function = TypeVar("Function", bound=Callable[..., Any])

# Widens a small integer in a kernel, where int() would not. Each width of an argument is compiled anew.
int64 = cast(Callable[[Any], int], np.int64)


def kernel(function: Function, *, inline: bool = False, **options: Any) -> Function:
    """Compile with numba. Kernels release the interpreter's lock, so the watchdog can see one hang."""
    config: Any = numba.config
    default = config.CACHE_DIR
    config.CACHE_DIR = _cache_directory(Path(function.__code__.co_filename).parent)
    try:
        # Left unsaid, `forceinline` would be inherited from whichever kernel calls this one first.
        options |= {"cache": True, "nogil": True, "error_model": "numpy", "forceinline": inline}
        compiled = numba.njit(**options)(function)
    finally:
        config.CACHE_DIR = default
    if typed := getattr(compiled, "get_call_template", None):
        # Otherwise numba compiles it anew for each constant that another kernel passes.
        compiled.get_call_template = lambda args, keywords: typed(tuple(map(types.unliteral, args)), keywords)
    return cast(Function, compiled)


def inlined_kernel(function: Function) -> Function:
    """For a small kernel in a hot loop, where the call would cost more than the work."""
    return kernel(function, inline=True)


def never_inline() -> None:
    """Call this first in a large kernel that others call. Copies of it would multiply their compile time."""


@extending.type_callable(never_inline)
def _type_never_inline(context: Any) -> Callable[[], Any]:
    return lambda: types.none


@extending.lower_builtin(never_inline)
def _lower_never_inline(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    builder.function.attributes.add("noinline")
    return context.get_dummy_value()


def interpreted(module: ModuleType) -> Any:
    """Return a module's kernels as plain Python that calls plain Python: slow, but never compiled."""
    names = dict(vars(module))
    for name, value in vars(module).items():
        if hasattr(value, "py_func"):
            names[name] = FunctionType(value.py_func.__code__, names, name)
    return SimpleNamespace(**names)


@functools.cache
def _cache_directory(package: Path) -> str:
    """numba misses a change in a kernel that another file calls, so the directory is named for them all."""
    digest = hashlib.sha256()
    for path in sorted({*package.glob("*.py"), *(Path(__file__).parents[1] / "search").glob("*.py")}):
        if b"runtime.kernels import" in (source := path.read_bytes()):
            digest.update(source)
    home = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    directory = Path(os.path.expanduser(home), "hpcrl", name := f"{package.name}-{digest.hexdigest()[:16]}")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        directory = _private_scratch() / name
    return str(directory)


@functools.cache
def _private_scratch() -> Path:
    """Return a place that a node's ranks share, and no other user can write to: a cache holds code."""
    directory = Path(tempfile.gettempdir(), f"hpcrl-kernels-{os.getuid()}")
    with contextlib.suppress(OSError):
        directory.mkdir(mode=0o700, exist_ok=True)
        found = directory.lstat()
        if found.st_uid == os.getuid() and found.st_mode == stat.S_IFDIR | 0o700:
            return directory
    directory = Path(tempfile.mkdtemp(prefix="hpcrl-kernels-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return directory
