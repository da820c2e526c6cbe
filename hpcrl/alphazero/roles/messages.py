"""The networks that the roles publish. Finished games travel as `experience.Games`."""

from dataclasses import dataclass

from hpcrl.alphazero.snapshot import Snapshot


@dataclass(frozen=True)
class Candidate(Snapshot):
    """The trainer's newest network."""


@dataclass(frozen=True, kw_only=True)
class Challenger(Snapshot):
    """A larger network that learns beside the candidates, and has yet to take over."""

    first_update: int  # At which it was made. All challengers of one trial have the same.


@dataclass(frozen=True)
class Takeover:
    """The challenger of this update has shown itself stronger than the candidate, for its cost."""

    updates: int


@dataclass(frozen=True)
class Champion(Snapshot):
    """The last network to pass the gate."""


@dataclass(frozen=True)
class Chosen(Snapshot):
    """The network of best.h5: the newest, or the champion while the gate shows newer ones to be weaker."""


@dataclass(frozen=True)
class LastCandidate(Candidate):
    """The trainer's network when it stopped."""


@dataclass(frozen=True)
class LastChoice(Chosen):
    """The network that the run hands over."""
