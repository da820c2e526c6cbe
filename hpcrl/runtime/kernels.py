"""Compiled functions, with a cache that works from a read-only install and is never stale."""

import atexit
import contextlib
import functools
import hashlib
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, TypeVar, cast

import llvmlite.binding as llvm
import numba
import numpy as np
from numba import extending, types

from hpcrl.runtime.store.files import user_path

Function = TypeVar("Function", bound=Callable[..., Any])

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^(?:from (hpcrl[\w.]*) import (\([^)]*\)|.*)|import (hpcrl[\w.]*))", re.MULTILINE)

# Widens a small integer in a kernel, where int() would not. Each width of an argument is compiled anew.
int64 = cast(Callable[[Any], int], np.int64)


def kernel(function: Function, *, inline: bool = False, **options: Any) -> Function:
    """Compile with numba. Kernels release the interpreter's lock, so the watchdog can see one hang."""
    config: Any = numba.config
    default = config.CACHE_DIR
    config.CACHE_DIR = str(directory := _cache_directory(Path(function.__code__.co_filename)))
    try:
        # Left unsaid, `forceinline` would be inherited from whichever kernel calls this one first.
        options |= {"cache": True, "nogil": True, "error_model": "numpy", "forceinline": inline}
        compiled = numba.njit(**options)(function)
    finally:
        config.CACHE_DIR = default
    if typed := getattr(compiled, "get_call_template", None):
        # Otherwise numba compiles it anew for each constant that another kernel passes.
        compiled.get_call_template = lambda args, keywords: typed(tuple(map(types.unliteral, args)), keywords)
        compiled.compile = _despite_damaged_cache(compiled.compile, directory, function.__name__)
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


def _despite_damaged_cache(
    compile_: Callable[[Any], Any], directory: Path, name: str
) -> Callable[[Any], Any]:
    """Wrap a kernel's `compile`, so that cached files that cannot be read or written cost only time."""

    def compile_anew_if_need_be(signature: Any) -> Any:
        try:
            return compile_(signature)
        except numba.errors.NumbaError:
            raise
        except Exception:  # Unpickling damaged bytes can raise anything.
            for path in directory.glob(f"*/*.{name}-*.nb[ic]"):
                path.unlink(missing_ok=True)
            return compile_(signature)

    return compile_anew_if_need_be


@functools.cache
def _cache_directory(module: Path) -> Path:
    """Return where a module's kernels are cached, under a name for all that their machine code depends on.

    numba itself misses a change in another file. It does tell CPUs apart, but two nodes that compile at once
    can be given each other's entries.
    """
    digest = hashlib.sha256(_compiler_target().encode())
    for path in sorted(_with_imports(module)):
        digest.update(_source(path).encode())
    name = f"{module.parent.name}.{module.stem}-{digest.hexdigest()[:16]}"
    home = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    directory = user_path(os.path.expanduser(home)).absolute() / "hpcrl" / name
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        directory = _private_scratch() / name
    return directory


@functools.cache
def _compiler_target() -> str:
    config: Any = numba.config
    cpu = config.CPU_NAME or llvm.get_host_cpu_name()
    features = llvm.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
    return f"{numba.__version__} {cpu} {features}"


def _with_imports(module: Path) -> set[Path]:
    """Return a source file and all of hpcrl's that it imports, directly or not.

    Of the runtime, only this file counts: kernels take nothing else from it.
    """
    found, waiting = {Path(__file__)}, [module]
    while waiting:
        if (path := waiting.pop()) not in found:
            found.add(path)
            waiting += _direct_imports(path)
    return found


@functools.cache
def _direct_imports(module: Path) -> list[Path]:
    names = []
    for package, members, whole in _IMPORT.findall(_source(module)):
        names += [whole or package, *(f"{package}.{member}" for member in re.findall(r"\w+", members))]
    stems = [_ROOT.joinpath(*name.split(".")) for name in names if not name.startswith("hpcrl.runtime")]
    return [
        path for stem in stems for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()
    ]


@functools.cache
def _source(module: Path) -> str:
    return module.read_text(encoding="utf-8")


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
