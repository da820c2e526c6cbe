"""A run's checkpoints and the chunks that they name: writing, finding a good one, and pruning."""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from hpcrl.runtime.errors import DamagedFile, UsageError
from hpcrl.runtime.store import storage
from hpcrl.runtime.store.budget import Counters
from hpcrl.runtime.store.files import PARTIAL
from hpcrl.runtime.store.storage import Tree


@dataclass(frozen=True)
class Checkpoint:
    serial: int
    counters: Counters
    settings: dict[str, Any]
    roles: dict[str, dict[str, Tree]]  # By role name, then by index as text.
    mail: Tree | None  # The messages under way. Only a run in one process saves them.
    finished: bool = True  # The budget was spent, and the roles had done their last evaluations.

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
        return cls(tree["serial"], counters, settings, tree["roles"], tree["mail"], tree["finished"])

    def model(self, *keys: str) -> Tree | None:
        """Return the first model that a role keeps under one of these keys."""
        states = [state for role in self.roles for state in self.states(role)]
        return next((state[key] for key in keys for state in states if state.get(key)), None)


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
        tree = storage.read(self.path(serial))
        if tree["app"] != self.app:
            raise UsageError(
                f"{self.directory} holds a run of {tree['app']}, not of {self.app}. Use another run.dir."
            )
        return Checkpoint.from_tree(tree)

    def newest_good(self, warn: Callable[[str], None]) -> Checkpoint | None:
        """Return the checkpoint to resume from; None if the run has none yet.

        A lost chunk costs only its rows. But a damaged one that was written for this very checkpoint shows
        that the writing went wrong, so a checkpoint before it is preferred.
        """
        readable = self._readable(warn)
        checkpoint = next(readable, None)
        if not checkpoint and self.serials():
            raise DamagedFile(
                f"every checkpoint in {self.directory} is damaged. Restore one, or start a new run.dir "
                f"with run.init_from={self.directory}."
            )
        if not checkpoint:
            return None
        lost = self._lost_chunks(checkpoint)
        own = [path for path in lost if path.name.startswith(f"{checkpoint.serial:08d}-") and path.exists()]
        if own and (earlier := next(readable, None)):
            warn(f"warning: skipping checkpoint {self.path(checkpoint.serial).name}: {lost[own[0]]}")
            checkpoint, lost = earlier, self._lost_chunks(earlier)
        if lost:
            warn(
                f"warning: the replay has lost {len(lost)} of its {len(checkpoint.chunks)} chunks, and the "
                f"run goes on with the rest: {next(iter(lost.values()))}"
            )
        return checkpoint

    def newest_settings(self) -> dict[str, Any] | None:
        """Return the settings of the newest checkpoint that can be read."""
        return next((checkpoint.settings for checkpoint in self._readable(lambda _: None)), None)

    def write(self, checkpoint: Checkpoint, *, keep: int) -> None:
        tree = {
            "serial": checkpoint.serial,
            "counters": asdict(checkpoint.counters),
            "settings": json.dumps(checkpoint.settings),
            "roles": checkpoint.roles,
            "mail": checkpoint.mail,
            "finished": checkpoint.finished,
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

    def _readable(self, warn: Callable[[str], None]) -> Iterator[Checkpoint]:
        for serial in reversed(self.serials()):
            try:
                yield self.read(serial)
            except DamagedFile as error:
                warn(f"warning: skipping checkpoint {self.path(serial).name}: {error}")

    def _lost_chunks(self, checkpoint: Checkpoint) -> dict[Path, DamagedFile]:
        lost = {}
        for name in checkpoint.chunks:
            path = self.directory / "replay" / Path(name).name
            try:
                storage.verified_bytes(path)
            except DamagedFile as error:
                lost[path] = error
        return lost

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

    def read(self, name: str) -> Tree | None:
        """Return None for a chunk that is lost. The leader has warned of it."""
        try:
            return storage.read(self._directory / "replay" / Path(name).name)
        except DamagedFile:
            return None

    def _write(self, folder: str, tree: Tree) -> str:
        name = f"{self._serial:08d}-{self._owner}-{self._written}.h5"
        self._written += 1
        storage.write(self._directory / folder / name, self._app, tree)
        return name
