"""A window of the most recent rows of experience, saved as chunks that are each written once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from hpcrl.runtime.store.checkpoints import Chunks
from hpcrl.runtime.store.storage import Tree

Rows = Mapping[str, NDArray[Any]]

CHUNK_BYTES = 64 * 2**20


class ReplayBuffer:
    """Rows are numbered from the oldest, so a restored window samples just as the saved one did."""

    def __init__(self, capacity: int, columns: Mapping[str, tuple[tuple[int, ...], DTypeLike]]) -> None:
        self.capacity = capacity
        self._columns = {
            name: np.zeros((capacity, *shape), dtype) for name, (shape, dtype) in columns.items()
        }
        self._added = self._saved = 0
        self._length = self._end = 0  # `_end` is the slot after the newest row.
        self._chunks: list[tuple[str, int]] = []  # Names, each with the count of rows added at its end.

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, column: str) -> NDArray[Any]:
        """Return a whole column, which is indexed by slot."""
        return self._columns[column]

    @property
    def added(self) -> int:
        return self._added

    def in_slots(self, slots: slice) -> Rows:
        return {name: column[slots] for name, column in self._columns.items()}

    def newest_spans(self, count: int) -> list[slice]:
        """Return the slots of the newest rows. They are in two parts where they wrap around."""
        start = self._end - min(count, len(self))
        spans = slice(max(0, start), self._end), slice(self.capacity + min(0, start), self.capacity)
        return [span for span in spans if span.start < span.stop]

    def add(self, rows: Rows) -> None:
        count = len(rows[next(iter(self._columns))])
        kept = min(count, self.capacity)
        self._added += count
        self._length, self._end = (
            min(self._length + count, self.capacity),
            (self._end + count) % self.capacity,
        )
        slots = np.arange(self._end - kept, self._end) % self.capacity
        for name, column in self._columns.items():
            column[slots] = rows[name][count - kept :]

    def grow(self, capacity: int) -> None:
        """Make room for more rows. Memory is extended in place, since a copy would double it for a while."""
        wrapped = self._length - self._end  # The oldest rows, which lie at the far end if there are any.
        for column in self._columns.values():
            column.resize((capacity, *column.shape[1:]), refcheck=False)
            flat, width = column.reshape(-1), column[0].size  # numpy moves one axis without a copy.
            if wrapped > 0:
                flat[(capacity - wrapped) * width :] = flat[
                    (self.capacity - wrapped) * width : self.capacity * width
                ]
        self.capacity = capacity

    def keep_newest(self, count: int) -> None:
        self._length = min(self._length, count)

    def take(self, numbers: NDArray[np.integer], columns: Sequence[str] = ()) -> dict[str, NDArray[Any]]:
        """Return some rows of these columns, or else of all."""
        slots = self.slots_of(numbers)
        return {name: self._columns[name].take(slots, 0) for name in columns or self._columns}

    def column(self, name: str, numbers: NDArray[np.integer]) -> NDArray[Any]:
        return self._columns[name].take(self.slots_of(numbers), 0)

    def save(self, chunks: Chunks) -> list[str]:
        """Write the rows that no chunk holds yet. Returns the names to put in the state as `chunks`."""
        oldest = self._added - len(self)
        per_chunk = max(1, CHUNK_BYTES // sum(column[0].nbytes for column in self._columns.values()))
        for start in range(max(self._saved, oldest), self._added, per_chunk):
            end = min(start + per_chunk, self._added)
            self._chunks.append((chunks.write({"rows": self.take(np.arange(start, end) - oldest)}), end))
        self._saved = self._added
        self._chunks = [(name, end) for name, end in self._chunks if end > oldest]
        return [name for name, _ in self._chunks]

    def restore(self, chunks: Chunks, states: Sequence[Tree], index: int, owners: int) -> list[int]:
        """Refill from all owners' saved states. If their number has changed, deal the rows out anew.

        Returns the numbers of the rows that follow a lost chunk, for callers whose rows refer to each other.
        After a loss the whole window is written again, with whatever they mend.
        """
        if len(states) != owners:
            self._deal_out(chunks, states, index, owners)
            return []
        gaps = []
        for name in states[index]["chunks"]:
            if chunk := chunks.read(name):
                self.add(chunk["rows"])
                self._chunks.append((name, self._added))
            else:
                gaps.append(self._added)
        if gaps:
            self._chunks = []
        else:
            self._saved = self._added
        oldest = self._added - len(self)
        return [gap - oldest for gap in gaps if gap > oldest]

    def put(self, column: str, numbers: NDArray[np.integer], values: ArrayLike) -> None:
        """Change rows that no chunk holds yet."""
        self._columns[column][self.slots_of(numbers)] = values

    def slots_of(self, numbers: NDArray[np.integer]) -> NDArray[np.integer]:
        return (numbers + self._end - len(self)) % self.capacity

    def _deal_out(self, chunks: Chunks, states: Sequence[Tree], index: int, owners: int) -> None:
        dealt = 0
        for name in sorted(name for state in states for name in state["chunks"]):
            if chunk := chunks.read(name):
                rows, mine = chunk["rows"], slice((index - dealt) % owners, None, owners)
                self.add({column: values[mine] for column, values in rows.items()})
                dealt += len(next(iter(rows.values())))
