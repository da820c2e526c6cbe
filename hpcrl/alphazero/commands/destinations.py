"""Where commands put what they write. Games never replace a file, and nor does a name that we choose."""

import itertools
import os
from pathlib import Path

from hpcrl.runtime.errors import UsageError


def require_new(path: Path, *, may_be_empty_folder: bool = False) -> Path:
    """Refuse, before any game is played, a place where games cannot go or would replace others."""
    if _is_taken(path, may_be_empty_folder):
        raise UsageError(f"{path} already exists. Give a new name.")
    folder = next(parent for parent in path.absolute().parents if os.path.exists(parent))
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise UsageError(f"cannot write {path}: {folder} is not a folder that you can write to.")
    return path


def unused(path: Path, *, may_be_empty_folder: bool = False) -> Path:
    """Return the path, or if that is taken, the first free one of NAME-2, NAME-3 and so on."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(one for one in itertools.chain([path], numbered) if not _is_taken(one, may_be_empty_folder))


def _is_taken(path: Path, may_be_empty_folder: bool) -> bool:
    if may_be_empty_folder and path.is_dir():
        return any(path.iterdir())
    return os.path.lexists(path)
