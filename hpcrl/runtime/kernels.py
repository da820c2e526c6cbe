"""Functions compiled by numba, with a cache that works from a read-only install and is never stale.

numba compiles a kernel once more for each literal, such as 0 or True, that another kernel passes to it. So
pass typed constants, such as `int64(0)` or `np.True_`, and give them to variables that are passed later.
"""

import atexit
import contextlib
import functools
import hashlib
import os
import re
import shutil
import stat
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, TypeVar, cast

import llvmlite.binding as llvm
import numba
import numpy as np
from numba import extending, types
from numba.core import event

from hpcrl.runtime.store.files import user_path

Function = TypeVar("Function", bound=Callable[..., Any])

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^ *(?:from (\.*)([\w.]*) )?import (\([^)]*\)|.*)", re.MULTILINE)
_BYTES_PER_MODULE = 2**21  # More than any module's kernels take in the cache.

# Widens a small integer in a kernel, where int() would not. Each width of an argument is compiled anew.
int64 = cast(Callable[[Any], int], np.int64)


def kernel(function: Function, *, inline: bool = False, allocates: bool = True, **options: Any) -> Function:
    """Compile with numba. Kernels release the interpreter's lock, so the watchdog can see one hang."""
    config: Any = numba.config
    default = config.CACHE_DIR
    directory = _cache_directory(Path(function.__code__.co_filename))
    if directory:
        config.CACHE_DIR = str(directory)
        _checksum_writer.directories[function] = directory
    try:
        options |= {"cache": bool(directory), "nogil": True, "error_model": "numpy"}
        # Left unsaid, these would be inherited from whichever kernel calls this one first.
        options |= {"forceinline": inline, "_nrt": allocates}
        return cast(Function, numba.njit(**options)(function))
    finally:
        config.CACHE_DIR = default


def in_place_kernel(function: Function) -> Function:
    """Compile a kernel that neither makes nor returns an array, and so need not count references.

    Counting is atomic, and took a quarter of the time of a search.
    """
    return kernel(function, allocates=False)


def inlined_kernel(function: Function) -> Function:
    """Compile a small in-place kernel for a hot loop, where a call would cost more than its work."""
    return kernel(function, inline=True, allocates=False)


def never_inline() -> None:
    """Call this first in a large kernel that others call. Copies of it would multiply their compile time."""


@extending.type_callable(never_inline)
def _type_never_inline(context: Any) -> Callable[[], Any]:
    return lambda: types.none


@extending.lower_builtin(never_inline)
def _lower_never_inline(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    builder.function.attributes.add("noinline")


def interpreted(module: ModuleType) -> Any:
    """Return a module's kernels as plain Python that calls plain Python: slow, but never compiled."""
    names = dict(vars(module))
    for name, value in vars(module).items():
        if hasattr(value, "py_func"):
            names[name] = FunctionType(value.py_func.__code__, names, name)
    return SimpleNamespace(**names)


class _ChecksumWriter(event.Listener):
    """Records the checksums of a kernel's cache files as soon as numba has written them.

    numba does that after its `compile` event ends, and before it next releases the compiler's lock.
    """

    def __init__(self) -> None:
        self.directories: dict[Callable[..., Any], Path] = {}  # By each kernel's Python function.
        self._compiled: list[Callable[..., Any]] = []

    def on_start(self, event: Any) -> None:
        pass

    def on_end(self, event: Any) -> None:
        if event.kind == "numba:compile":
            self._compiled.append(event.data["dispatcher"].py_func)
        elif self._compiled and (function := self._compiled.pop()) in self.directories:
            with contextlib.suppress(OSError):  # The kernel is then compiled again at the next start.
                for path in self.directories[function].glob(f"*/*.{function.__name__}-*.nb[ic]"):
                    _checksum_file(path).touch()


_checksum_writer = _ChecksumWriter()
event.register("numba:compile", _checksum_writer)
event.register("numba:compiler_lock", _checksum_writer)


def _checksum_file(path: Path) -> Path:
    """Return the empty file that marks the contents of `path` as sound. Its name holds their checksum."""
    return path.with_name(f"{path.name}.{zlib.crc32(path.read_bytes()):08x}")


def _prepare(directory: Path) -> None:
    """Delete a cache's damaged files, and raise OSError if it cannot be written. numba survives neither."""
    directory.mkdir(parents=True, exist_ok=True)
    cached = list(directory.glob("*/*.nb[ic]"))
    for path in cached:
        with contextlib.suppress(FileNotFoundError):  # Another rank has just deleted it.
            if not _checksum_file(path).exists():
                path.unlink()
    with tempfile.TemporaryFile(dir=directory) as probe:
        probe.write(bytes(1 if cached else _BYTES_PER_MODULE))


@functools.cache
def _cache_directory(module: Path) -> Path | None:
    """Return where a module's kernels are cached, under a name for all that their machine code depends on.

    numba itself misses a change in another file. It does tell CPUs apart, but two nodes that compile at once
    can be given each other's entries. Returns None if there is no room for a cache anywhere.
    """
    digest = hashlib.sha256(compiler_target().encode())
    for path in sorted(_with_imports(module)):
        digest.update(_source(path).encode())
    name = f"{module.parent.name}.{module.stem}-{digest.hexdigest()[:16]}"
    home = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    with contextlib.suppress(OSError):
        _prepare(directory := user_path(os.path.expanduser(home)).absolute() / "hpcrl" / name)
        return directory
    with contextlib.suppress(OSError):
        _prepare(directory := _private_scratch() / name)
        return directory
    return None


@functools.cache
def compiler_target() -> str:
    """Return the compiler's version, the CPU's name, and its features, such as +avx2."""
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
    """Return the files of hpcrl, outside the runtime, that a module's import statements can name."""
    stems = []
    for dots, package, members in _IMPORT.findall(_source(module)):
        base = module.parents[len(dots) - 1] if dots else _ROOT
        base = base.joinpath(*package.split("."))
        stems += [base, *(base.joinpath(*name.split(".")) for name in re.findall(r"\w[\w.]*", members))]
    ours, runtime = _ROOT / "hpcrl", Path(__file__).parent
    stems = [stem for stem in stems if stem.is_relative_to(ours) and not stem.is_relative_to(runtime)]
    paths = [path for stem in stems for path in (stem.with_suffix(".py"), stem / "__init__.py")]
    return [path for path in paths if path.is_file()]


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
