"""The line blocks for a GPU: they work on a list of a batch's chosen points, and not on whole boards.

A point reads 8 neighbours along each line, where a 9x9 convolution would read 81.
"""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from hpcrl.gomoku.board.shapes import DIRECTIONS
from hpcrl.gomoku.networks.linenet.definition import REACH, STEPS
from hpcrl.runtime.kernels import kernel


@kernel
def count_chosen(strengths: NDArray[Any], points: int) -> int:
    """Return how many points of [B, A] are among their board's strongest `points`, or tie with those."""
    total, histogram = 0, np.zeros(256, np.int32)
    for board in strengths:
        histogram[:] = 0
        for strength in board:
            histogram[strength] += 1
        chosen, strength = 0, 255
        while strength > 0 and chosen < points:
            chosen += histogram[strength]
            strength -= 1
        total += chosen
    return total


class _Carry(torch.autograd.Function):
    """Sums the messages that each line's `senders` name.

    The gradient is a second gather. On a GPU, torch's own has one thread walk through all absent neighbours,
    and most are absent.
    """

    @staticmethod
    def forward(context: Any, messages: Tensor, senders: Tensor, receivers: Tensor) -> Tensor:
        context.save_for_backward(receivers)
        return _sum_rows(messages, senders)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _sum_rows(gradient.contiguous(), context.saved_tensors[0]), None, None


def _sum_rows(rows: Tensor, bags: Tensor) -> Tensor:
    """Return the sum of the rows that each of `bags` [B, N] names. The last row stands for none."""
    return functional.embedding_bag(bags, rows.detach(), mode="sum", padding_idx=len(rows) - 1)


def trunk_of_chosen(
    stem: nn.Conv2d, lines: Mapping[str, Tensor], planes: Tensor, patterns: Tensor, chosen: Tensor, room: int
) -> Tensor:
    """Return the last block's channels [B, C, height, width], which are zero at the other points.

    planes: [B, planes, height, width]. patterns: [B, 4, height, width]. chosen: [B, A] of bools.
    room: the length of the list. Chosen points beyond it are left out.
    """
    count, _, height, width = planes.shape
    area, device = height * width, planes.device
    # Each point's row in the list, and each row's point. One further row and point stand for none.
    rows = torch.where(chosen, chosen.flatten().cumsum(0).view_as(chosen) - 1, room).clamp(max=room)
    places = rows.new_full((room + 1,), count * area)
    places.scatter_(0, rows.flatten(), torch.arange(count * area, device=device))
    places[room:].fill_(count * area)
    readable = places.clamp(max=count * area - 1)
    boards, points = readable // area, readable % area

    neighbours, offsets = _neighbours(height, width, device)
    near = functional.pad(rows, (0, 1), value=room)[boards[:, None, None], neighbours[points]]
    near = torch.where(places[:, None, None] < count * area, near, room)  # An unused row has no neighbours.
    senders, receivers = _senders_and_receivers(near, offsets)

    own_patterns = patterns.flatten(2)[boards, :, points].long()
    features = planes.flatten(2)[boards, : stem.in_channels, points].to(stem.weight.dtype)
    trunk = functional.linear(features, stem.weight.flatten(1), stem.bias).relu()
    for number in range(len(lines["mix"])):
        block = {name: stacked[number] for name, stacked in lines.items()}
        sources = functional.embedding(own_patterns, block["source_embedding"])
        messages = ((trunk @ block["send"]).unsqueeze(1) + sources).relu()  # [rows, 4, units]
        by_distance = (messages.unsqueeze(2) * block["distance_weights"]).flatten(0, 2)
        carried = _Carry.apply(by_distance, senders, receivers)
        destinations = functional.embedding(own_patterns, block["destination_embedding"])
        aggregated = (carried.view_as(destinations) + destinations).relu().sum(1)
        inner = (trunk + aggregated @ block["receive"] + block["receive_bias"]).relu()
        trunk = (trunk + inner @ block["mix"] + block["mix_bias"]).relu()
    whole = trunk.new_zeros((count * area + 1, trunk.shape[1])).index_copy(0, places, trunk)
    return whole[:-1].view(count, height, width, -1).permute(0, 3, 1, 2)


def _senders_and_receivers(near: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the 8 messages that each line receives, and the 2 lines that receive each message.

    near: [rows, 4, 8], the rows of each row's neighbours, with the last for none. Being neighbours is mutual.
    """
    is_absent, line_count = near == len(near) - 1, len(near) * len(DIRECTIONS)
    senders = torch.where(is_absent, line_count * REACH - 1, near * (len(DIRECTIONS) * REACH) + offsets)
    lines = torch.where(is_absent, line_count - 1, near * len(DIRECTIONS) + offsets // REACH)
    behind, ahead = lines[:, :, :REACH].flip(2), lines[:, :, REACH:]  # Each by distance.
    return senders.flatten(0, 1), torch.stack([behind, ahead], dim=3).flatten(0, 2)


@functools.cache
def _neighbours(height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the points [A, 4, 8] along each line, with A for off the board.

    Also returns [4, 8]: where each one's message lies among its 4 * REACH, by direction and distance.
    """
    row, column = np.divmod(np.arange(height * width)[:, None, None], width)
    across, down = np.array(DIRECTIONS).T[:, :, None] * np.array(STEPS)
    row, column = row + down, column + across
    is_on_board = (row >= 0) & (row < height) & (column >= 0) & (column < width)
    neighbours = np.where(is_on_board, row * width + column, height * width)
    offsets = REACH * np.arange(len(DIRECTIONS))[:, None] + np.abs(STEPS) - 1
    return torch.from_numpy(neighbours).to(device), torch.from_numpy(offsets).to(device)
