"""A copy of a replay buffer on a GPU, so that a batch need not cross from the host."""

from collections.abc import Callable
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from hpcrl.nn import devices
from hpcrl.rl.replay import ReplayBuffer, Rows

ROWS_AT_A_TIME = 4096


class DeviceReplay:
    """`columns` hold what `prepare` makes of the buffer's rows, by slot.

    The buffer stays the original. Its capacity must not change, nor what is copied of a row.
    """

    def __init__(self, buffer: ReplayBuffer, prepare: Callable[[Rows], Rows], device: torch.device) -> None:
        self._buffer, self._prepare, self._device, self._copied = buffer, prepare, device, 0
        self.columns = {
            name: torch.from_numpy(row).new_zeros((buffer.capacity, *row.shape[1:]), device=device)
            for name, row in prepare(buffer.in_slots(slice(1))).items()
        }

    @classmethod
    def if_it_fits(
        cls, buffer: ReplayBuffer, prepare: Callable[[Rows], Rows], device: torch.device
    ) -> Self | None:
        if devices.on_cpu(device):
            return None
        row_bytes = sum(row.nbytes for row in prepare(buffer.in_slots(slice(1))).values())
        return cls(buffer, prepare, device) if devices.has_room(device, buffer.capacity * row_bytes) else None

    def refresh(self) -> None:
        """Copy the rows that were added since the last call."""
        for span in self._buffer.newest_spans(self._buffer.added - self._copied):
            for start in range(span.start, span.stop, ROWS_AT_A_TIME):
                slots = slice(start, min(span.stop, start + ROWS_AT_A_TIME))
                for name, rows in self._prepare(self._buffer.in_slots(slots)).items():
                    devices.upload(torch.from_numpy(rows), self.columns[name][slots])
        self._copied = self._buffer.added

    def take(self, numbers: NDArray[np.integer]) -> dict[str, torch.Tensor]:
        """Return the rows that the buffer's `take` would, as `prepare` made them."""
        self.refresh()
        slots = devices.to_device(self._buffer.slots_of(numbers), self._device)
        return {name: column[slots] for name, column in self.columns.items()}
