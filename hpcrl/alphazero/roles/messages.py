"""The networks that the roles publish. Finished games travel as `experience.Games`."""

from dataclasses import dataclass

from hpcrl.rl.inference import Weights


@dataclass(frozen=True)
class Candidate:
    """The trainer's newest network."""

    weights: Weights
    updates: int


@dataclass(frozen=True)
class Challenger:
    """A larger network that learns beside the candidates, and has yet to take over."""

    weights: Weights
    updates: int
    first_update: int = 0  # At which it was made. All challengers of one trial have the same.


@dataclass(frozen=True)
class Takeover:
    """The challenger of this update has shown itself stronger than the candidate, for its cost."""

    updates: int


@dataclass(frozen=True)
class Best:
    """The champion: the last network to pass the gate."""

    weights: Weights
    updates: int


@dataclass(frozen=True)
class Chosen:
    """The network of best.h5: the newest, or the champion while the gate shows newer ones to be weaker."""

    weights: Weights
    updates: int


@dataclass(frozen=True)
class LastCandidate(Candidate):
    """The trainer's network when it stopped."""


@dataclass(frozen=True)
class LastChoice(Chosen):
    """The network that the run hands over."""
