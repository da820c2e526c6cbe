"""The causal pre-norm transformer that all tasks share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hpcrl.nn import devices
from hpcrl.nn.arrays import Floats
from hpcrl.unizero.config.model import ModelSettings

TASK_TOKENS = 4
SHIFT_GAIN = 2.0  # Changes are small beside the latents.
LATENT_SHARE = 0.3  # Of a latent in its action's token.

Drop = Callable[[Tensor], Tensor]
Recall = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]  # From new keys and values to all that are seen.


def no_dropout(x: Tensor) -> Tensor:
    return x


class Dropout:
    """Dropout whose masks are drawn for a task's whole batch and cut to a rank's `part`."""

    def __init__(self, rate: float, seed: int, windows: int, part: slice) -> None:
        self._rate, self._seed, self._windows, self._part = rate, seed, windows, part
        self._host = np.random.PCG64(seed)

    def __call__(self, x: Tensor) -> Tensor:
        return x * torch.from_numpy(self.factors(x.shape))

    def on_device(self) -> "DeviceDropout":
        """Seed the GPU's own generator, which is the one that CUDA graphs draw from."""
        torch.cuda.manual_seed(self._seed)
        return DeviceDropout(self._rate, self._windows, *self._part.indices(self._windows))

    def factors(self, shape: Sequence[int]) -> Floats:
        """Return the scaled mask. Sixteen bits a draw are several times faster than torch's own."""
        size = self._windows * math.prod(shape[1:])
        draws = self._host.random_raw(size // 4 + 1).view(np.uint16)[:size].reshape(-1, *shape[1:])
        return (draws[self._part] >= round(self._rate * 2**16)) * np.float32(1 / (1 - self._rate))


@dataclass(frozen=True)
class DeviceDropout:
    """The same on a GPU. Equal ones share a CUDA graph."""

    rate: float
    windows: int
    start: int
    stop: int
    step: int

    def __call__(self, x: Tensor) -> Tensor:
        draws = torch.rand((self.windows, *x.shape[1:]), device=x.device)
        return x * (draws[self.start : self.stop : self.step] >= self.rate) / (1 - self.rate)


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))


class Expert(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.up = nn.Linear(width, 8 * width, bias=False)
        self.down = nn.Linear(4 * width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, signal = self.up(x).chunk(2, -1)
        return self.down(functional.silu(gate) * signal)


class Experts(nn.Module):
    """A top-1 mixture of experts. Scaling by the expert's share of the whole softmax lets the gate learn."""

    def __init__(self, width: int, count: int) -> None:
        super().__init__()
        self.gate = nn.Linear(width, count, bias=False)
        self.experts = nn.ModuleList(Expert(width) for _ in range(count))
        self.shared = mlp(width, 4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(0, 1)
        share, chosen = self.gate(tokens).softmax(-1).max(-1, keepdim=True)
        routed = torch.zeros_like(tokens)
        for number, expert in enumerate(self.experts):
            # Neither an exported graph nor a CUDA graph can depend on the routes.
            if torch.jit.is_tracing() or not devices.on_cpu(x.device):
                routed = routed + expert(tokens) * (chosen == number)
            elif len(rows := (chosen[:, 0] == number).nonzero()[:, 0]):
                routed.index_add_(0, rows, expert(tokens[rows]))
        return self.shared(x) + (routed * share).view_as(x)


class Block(nn.Module):
    def __init__(self, width: int, heads: int, experts: int = 0) -> None:
        super().__init__()
        self.heads, self._head_width = heads, width // heads
        self.attention_norm, self.feed_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.project, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed = Experts(width, experts) if experts else mlp(width, 4 * width, width)

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        rotations: Tensor | None = None,
        drop: Drop = no_dropout,
        recall: Recall | None = None,
    ) -> Tensor:
        """Transform x [B, T, d]. mask [T, T] is added to the scores; rotations [2, T, d/heads] are RoPE's."""
        projected = self.project(self.attention_norm(x)).view(x.shape[0], x.shape[1], 3, self.heads, -1)
        query, key, value = projected.permute(2, 0, 3, 1, 4).unbind()
        if rotations is not None:
            query, key = (
                v * rotations[0] + v.roll(self._head_width // 2, -1) * rotations[1] for v in (query, key)
            )
        if recall:
            key, value = recall(key, value)
        if mask is None:
            seen = functional.scaled_dot_product_attention(query, key, value)
        else:
            scores = torch.add(mask, query @ key.transpose(2, 3), alpha=self._head_width**-0.5)
            seen = drop(scores.softmax(-1)) @ value
        x = x + drop(self.mix(seen.transpose(1, 2).flatten(2)))
        return x + drop(self.feed(self.feed_norm(x)))


class TokenShift(nn.Module):
    """Mixes each token with what came just before it (after Peng et al. 2023, RWKV).

    A latent gets a linear map of its change, since attention alone takes long to learn the small difference
    that is a velocity. An action gets a share of its latent, which attention would first have to find.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.map = nn.Parameter(SHIFT_GAIN / math.sqrt(width) * torch.randn(width, width))

    def forward(self, latents: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Shift the tokens [B, T, d] of latents and of actions. The first latent has no change."""
        before = torch.cat([latents[:, :1], latents[:, :-1]], 1)
        latents = latents + (latents - before) @ self.map
        return latents, actions + LATENT_SHARE * latents


class Backbone(nn.Module):
    mask: Tensor
    rotations: Tensor | None

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width, rotary = settings.width, settings.positions == "rotary"
        longest = 2 * settings.window + (TASK_TOKENS if settings.task_embedding == "tokens" else 0)
        self.positions = None if rotary else nn.Parameter(0.02 * torch.randn(longest, width))
        self.blocks = nn.ModuleList(
            Block(width, settings.heads, settings.experts) for _ in range(settings.layers)
        )
        self.norm = nn.LayerNorm(width)
        self.shift = TokenShift(settings.latent_width) if settings.token_shift else None
        self.register_buffer("mask", torch.full((longest, longest), -torch.inf).triu(1), persistent=False)
        rotations = _rotations(longest, width // settings.heads) if rotary else None
        self.register_buffer("rotations", rotations, persistent=False)

    def with_positions(self, tokens: Tensor) -> Tensor:
        return tokens if self.positions is None else tokens + self.positions[: tokens.shape[1]]

    def forward(self, tokens: Tensor, drop: Drop = no_dropout, recall: Recall | None = None) -> Tensor:
        count, x = tokens.shape[1], drop(self.with_positions(tokens))
        mask, rotations = (
            self.mask[:count, :count],
            None if self.rotations is None else self.rotations[:, :count],
        )
        for block in self.blocks:
            x = block(x, mask, rotations, drop, recall)
        return self.norm(x)


def _rotations(count: int, width: int) -> Tensor:
    """Return cosines and signed sines that rotate channel i with channel i + width/2 (Su et al. 2021)."""
    angles = torch.arange(count)[:, None] * 10_000 ** (-torch.arange(0, width, 2) / width)
    return torch.stack([angles.cos().repeat(1, 2), torch.cat([-angles.sin(), angles.sin()], 1)])
