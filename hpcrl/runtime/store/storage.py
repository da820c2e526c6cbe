"""Trees of arrays as checksummed HDF5 files. The only module that imports h5py.

A tree is a dict of dicts, numpy arrays and JSON values. Dicts become groups, arrays datasets, and numbers
and strings attributes; any other value is an attribute `NAME.json`. Files are put together in memory, so
the HDF5 library never meets a full disk or a file lock, and they are checked before it parses them.
"""

import hashlib
import io
import json
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import h5py
import numpy as np

from hpcrl.migrations import FORMAT_VERSION, upgrade
from hpcrl.runtime.errors import DamagedFile, UsageError, file_error
from hpcrl.runtime.store.files import write_atomically

Tree = dict[str, Any]

_USER_BLOCK = 512  # HDF5 leaves these first bytes to us. They hold the hash of the rest.


def write(path: Path, app: str, tree: Tree) -> None:
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", libver=("v110", "v110"), userblock_size=_USER_BLOCK) as file:
        _put(file, {**tree, "format_version": FORMAT_VERSION, "app": app})
    data = buffer.getbuffer()
    data[:_USER_BLOCK] = _seal(data)
    write_atomically(path, data)


def read(path: Path) -> Tree:
    """Return the stored tree in today's format, with its own `format_version` and `app`."""
    data = verified_bytes(path)
    try:
        with h5py.File(io.BytesIO(data), "r") as file:
            return upgrade(_get(file))
    except (OSError, ValueError, TypeError, KeyError, RuntimeError) as error:
        raise DamagedFile(f"{path} is not a file that hpcrl wrote: {error}.") from error


def verified_bytes(path: Path) -> bytes:
    """Return the file's bytes if they are whole and in a format that this release reads."""
    try:
        data = path.read_bytes()
    except FileNotFoundError as error:
        raise DamagedFile(f"{path} is missing.") from error
    except OSError as error:  # No proof of damage, so no reason to fall back on an older checkpoint.
        raise file_error(f"read {path}", error) from error
    version = _version(data)  # First, because a later format may be sealed in another way.
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{path} has format_version {version}, and this hpcrl reads up to {FORMAT_VERSION}. "
            "Upgrade hpcrl."
        )
    if data[:_USER_BLOCK] != _seal(memoryview(data)):
        raise DamagedFile(f"{path} is damaged, or is not an hpcrl file: its checksum does not match.")
    return data


def _seal(data: memoryview) -> bytes:
    return f"hpcrl sha256 {hashlib.sha256(data[_USER_BLOCK:]).hexdigest()}\n".encode().ljust(_USER_BLOCK)


def _version(data: bytes) -> int:
    try:
        with h5py.File(io.BytesIO(data), "r") as file:
            return int(file.attrs["format_version"])
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError):
        return 0


def _put(group: h5py.Group, tree: Tree) -> None:
    for key, value in tree.items():
        name = quote(key, safe=" ")
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, dict):
            _put(group.create_group(name, track_order=True), value)
        elif isinstance(value, np.ndarray):
            group.create_dataset(name, data=value, track_times=False)
        elif isinstance(value, float | str) or (isinstance(value, int) and abs(value) < 2**63):
            group.attrs[name] = value
        else:
            group.attrs[name + ".json"] = json.dumps(value, default=np.generic.item)


def _get(group: h5py.Group) -> Tree:
    tree: Tree = {}
    for name, value in group.attrs.items():
        if name.endswith(".json"):
            tree[unquote(name.removesuffix(".json"))] = json.loads(value)
        else:
            tree[unquote(name)] = value.item() if isinstance(value, np.generic) else value
    for name in group:
        # Links, external storage and filter plug-ins would let a file reach outside itself.
        if not isinstance(group.get(name, getlink=True), h5py.HardLink):
            raise ValueError(f"{name} is a link")
        item = group[name]
        if isinstance(item, h5py.Group):
            tree[unquote(name)] = _get(item)
        elif item.external or item.is_virtual or item.chunks or item.dtype.hasobject:
            raise ValueError(f"{name} is not a plain array")
        else:
            tree[unquote(name)] = item[...]
    return tree
