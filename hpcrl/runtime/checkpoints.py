"""A run's checkpoints and the chunks that they name: writing, finding a good one, and pruning."""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from hpcrl.runtime import storage
from hpcrl.runtime.budget import Counters
from hpcrl.runtime.errors import DamagedFile
from hpcrl.runtime.files import PARTIAL
from hpcrl.runtime.storage import Tree


@dataclass(frozen=True)
class Checkpoint:
    serial: int
    counters: Counters
    settings: dict[str, Any]
    roles: dict[str, dict[str, Tree]]  # By role name, then by index as text.
    mail: Tree | None  # The messages under way. Only a run in one process saves them.

    def states(self, role: str) -> list[Tree]:
        states = self.roles.get(role, {})
        return [states[index] for index in sorted(states, key=int)]

    @property
    def chunks(self) -> list[str]:
        return [
            name for role in self.roles for state in self.states(role) for name in state.get("chunks", [])
        ]

    @classmethod
    def from_tree(cls, tree: Tree) -> "Checkpoint":
        counters, settings = Counters(**tree["counters"]), json.loads(tree["settings"])
        return cls(tree["serial"], counters, settings, tree["roles"], tree["mail"])


class Checkpoints:
    """File names start with the serial number of the checkpoint that they were written for."""

    def __init__(self, directory: Path, app: str) -> None:
        self.directory, self.app = directory, app
        self._chunks_named: dict[int, list[str]] = {}

    def path(self, serial: int) -> Path:
        return self.directory / "checkpoints" / f"{serial:08d}.h5"

    def serials(self) -> list[int]:
        return [serial for serial, _ in self._files("checkpoints")]

    def read(self, serial: int) -> Checkpoint:
        return Checkpoint.from_tree(storage.read(self.path(serial)))

    def newest_good(self, warn: Callable[[str], None]) -> Checkpoint | None:
        """Return the newest checkpoint that is whole, chunks included; None if the run has none yet."""
        serials = self.serials()
        for serial in reversed(serials):
            try:
                checkpoint = self.read(serial)
                for name in checkpoint.chunks:
                    storage.verified_bytes(self.directory / "replay" / Path(name).name)
                return checkpoint
            except DamagedFile as error:
                warn(f"warning: skipping checkpoint {self.path(serial).name}: {error}")
        if serials:
            raise DamagedFile(
                f"every checkpoint in {self.directory} is damaged. Restore one, or start a new run.dir "
                f"with run.init_from={self.directory}."
            )
        return None

    def write(self, checkpoint: Checkpoint, *, keep: int) -> None:
        tree = {
            "serial": checkpoint.serial,
            "counters": asdict(checkpoint.counters),
            "settings": json.dumps(checkpoint.settings),
            "roles": checkpoint.roles,
            "mail": checkpoint.mail,
        }
        storage.write(self.path(checkpoint.serial), self.app, tree)
        self._chunks_named[checkpoint.serial] = checkpoint.chunks
        for serial in self.serials()[:-keep]:
            self.path(serial).unlink()
            self._chunks_named.pop(serial, None)
        self._remove_unnamed_chunks()

    def discard_after(self, serial: int) -> None:
        """Clear away what was written after the checkpoint that a run resumes from."""
        for later, path in self._files("checkpoints"):
            if later > serial:
                path.replace(path.with_suffix(".damaged"))
        for later, path in [*self._files("replay"), *self._files("archive")]:
            if later > serial:
                path.unlink()
        for path in [*self.directory.glob(f".*{PARTIAL}"), *self.directory.glob(f"*/.*{PARTIAL}")]:
            path.unlink()

    def _remove_unnamed_chunks(self) -> None:
        if not any(self._files("replay")):
            return  # Spares reading the older checkpoints.
        for serial in self.serials():
            if serial not in self._chunks_named:
                try:
                    self._chunks_named[serial] = self.read(serial).chunks
                except DamagedFile:
                    self._chunks_named[serial] = []
        named = {name for names in self._chunks_named.values() for name in names}
        for _, path in self._files("replay"):
            if path.name not in named:
                path.unlink()

    def _files(self, folder: str) -> Iterator[tuple[int, Path]]:
        for path in sorted((self.directory / folder).glob("[0-9]" * 8 + "*.h5")):
            if path.stem[8:9] == ("" if folder == "checkpoints" else "-"):  # A user's own copies stay.
                yield int(path.name[:8]), path


class Chunks:
    """One role's files of experience. It writes them from its `state()`, and they never change."""

    def __init__(self, directory: Path, app: str, owner: str) -> None:
        self._directory, self._app, self._owner = directory, app, owner
        self._serial = self._written = 0

    def begin(self, serial: int) -> None:
        self._serial, self._written = serial, 0

    def write(self, tree: Tree) -> str:
        """Store a replay chunk. It lasts while a kept checkpoint has its name under `chunks`."""
        return self._write("replay", tree)

    def archive(self, tree: Tree) -> None:
        """Store a record that is never pruned."""
        self._write("archive", tree)

    def read(self, name: str) -> Tree:
        return storage.read(self._directory / "replay" / Path(name).name)

    def _write(self, folder: str, tree: Tree) -> str:
        name = f"{self._serial:08d}-{self._owner}-{self._written}.h5"
        self._written += 1
        storage.write(self._directory / folder / name, self._app, tree)
        return name
