"""Training windows cut from the replay, with all of their targets that need no network."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcrl.nn.arrays import Floats, Integers
from hpcrl.unizero.learning.replay import Replay


class Batch(NamedTuple):
    """B windows of H steps. A step past its episode's end has no weight."""

    observations: NDArray[Any]  # [B, H, ...]
    actions: Floats  # [B, H, D]
    rewards: Floats  # [B, H]
    continues: Floats  # [B, H]: 0 where the step terminated its episode.
    policies: Floats  # [B, H, A]
    sampled_actions: Floats | None  # [B, H, A, D], for continuous actions.
    weights: Floats  # [B, H]: the importance weight, over the valid steps of the task's whole batch.
    returns: Floats  # [B, H]: the discounted rewards up to the bootstrap,
    discounts: Floats  # [B, H]: and the factor on its value, which is 0 after a termination.
    later: NDArray[Any]  # [U, ...]: each observation that the target network needs, once.
    next_places: Integers  # [B, H]: the observation after each step, in `later`.
    shifted_places: Integers  # [B, H]: the window n steps on, in `later`,
    shifted_actions: Floats  # [B, H, D]: its actions,
    bootstrap_places: Integers  # [B, H]: and the step in it that each value target ends on.
    offset: Integers | None = None  # [2]: the pixels by which to move all screens, down and right.


def cut_batch(
    replay: Replay,
    starts: Integers,
    importance: Floats,
    *,
    window: int,
    return_steps: int,
    discount: float,
    part: slice = slice(None),
    by_slot: bool = False,
    reward_scale: float = 1.0,
) -> Batch:
    """Return a `part` of the windows that begin at `starts`, weighted as a part of them all.

    With `by_slot`, `observations` and `later` are only their slots in the replay.
    """
    chains = replay.chains(starts, window + return_steps + 1)
    happened = chains[:, 1:] != chains[:, :-1]
    valid_steps = int(np.count_nonzero(happened[:, :window]))
    chains, happened = chains[part], happened[part]
    after, shifted = chains[:, 1 : window + 1], chains[:, return_steps:-1]
    rewards = replay["reward"].take(chains[:, 1:]) * happened * np.float32(reward_scale)
    left, steps = happened.sum(1, keepdims=True), np.arange(window)
    needed, places = np.unique(np.stack([after, shifted]), return_inverse=True)
    places = places.reshape(2, len(chains), window)
    bootstraps = ~replay["terminated"].take(shifted)
    return Batch(
        observations=chains[:, :window] if by_slot else replay["observation"].take(chains[:, :window], 0),
        actions=replay["action"].take(after, 0),
        rewards=np.ascontiguousarray(rewards[:, :window]),
        continues=(~replay["terminated"].take(after)).astype(np.float32),
        policies=replay["policy"].take(after, 0),
        sampled_actions=replay["sampled_actions"].take(after, 0) if replay.has_sampled_actions else None,
        weights=happened[:, :window] * (importance[part, None] / np.float32(valid_steps)),
        returns=rewards @ _discounting(window, return_steps, discount),
        discounts=(discount ** np.clip(left - steps, 0, return_steps) * bootstraps).astype(np.float32),
        later=needed if by_slot else replay["observation"].take(needed, 0),
        next_places=places[0],
        shifted_places=places[1],
        shifted_actions=replay["action"].take(chains[:, return_steps + 1 :], 0),
        bootstrap_places=np.clip(left - return_steps, 0, steps),
    )


@functools.cache
def _discounting(window: int, return_steps: int, discount: float) -> Floats:
    """Return [H + n, H]: the share of each reward in each step's return."""
    delays = np.arange(window + return_steps)[:, None] - np.arange(window)
    return (discount ** np.abs(delays) * (delays >= 0) * (delays < return_steps)).astype(np.float32)
