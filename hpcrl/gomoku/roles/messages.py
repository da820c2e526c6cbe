"""The networks that the roles publish. Finished games travel as `experience.Games`."""

from dataclasses import dataclass

from hpcrl.gomoku.weights import Weights


@dataclass(frozen=True)
class Candidate:
    """The trainer's newest network."""

    weights: Weights
    updates: int


@dataclass(frozen=True)
class Best:
    """The last network to pass the gate."""

    weights: Weights
    updates: int
