"""How weights reach the actors, and which update each rollout is for.

That update is fixed in advance, and an actor starts a rollout only with weights that are at most
`actor.max_lag` updates older. So the policy lag and the memory are bounded, and no experience is dropped.
"""

from dataclasses import dataclass

from hpcrl.nn.arrays import Weights
from hpcrl.rl.on_policy.settings import FEWEST_GAMES
from hpcrl.rl.on_policy.setup import Setup
from hpcrl.runtime.job import Job
from hpcrl.runtime.scaling import grown, share_of


@dataclass(frozen=True)
class PolicyUpdate:
    """From a trainer to actors."""

    version: int  # The number of batches that made the weights.
    weights: Weights


class ActorAssignment:
    """Actors are assigned to the trainers round robin, and a trainer takes rollouts from its own in turn.

    Unless the settings give sizes for each rank, the batch is about the same on any number of ranks.
    """

    def __init__(self, setup: Setup, trainers: int, actors: int) -> None:
        self.trainers, self.actors, self._growth_updates = trainers, actors, setup.growth_updates
        actor, rollouts = setup.actor, setup.trainer.rollouts
        self.games = actor.games or max(
            min(FEWEST_GAMES, actor.first_games), round(actor.first_games / actors)
        )
        total = max(trainers, round(actor.first_games / self.games))
        self._first_batches = [
            rollouts or (len(self.actors_of(trainer)) if actor.games else share_of(total, trainer, trainers))
            for trainer in range(trainers)
        ]

    @classmethod
    def of(cls, job: Job, setup: Setup) -> "ActorAssignment":
        return cls(setup, job.count("trainer"), job.count(setup.actor_role))

    def trainer_of(self, actor: int) -> int:
        return actor % self.trainers

    def actors_of(self, trainer: int) -> range:
        return range(trainer, self.actors, self.trainers)

    def batch(self, trainer: int, update: int) -> range:
        """Return the numbers of the rollouts that make a trainer's batch for an update."""
        after = self._growth_updates or 0
        times = grown(1, update, after=after, power=0.5, step=1) if after else 1
        earlier = update + sum(update - after * m * m for m in range(2, times + 1))
        first = self._first_batches[trainer]
        return range(first * earlier, first * (earlier + times))

    def share_of(self, trainer: int) -> float:
        """Return a trainer's fraction of all the rollouts of an update."""
        return self._first_batches[trainer] / self.first_rollouts()

    def first_rollouts(self) -> int:
        """Return the rollouts of all trainers in a batch that has not grown."""
        return sum(self._first_batches)

    def first_number(self, actor: int, update: int) -> int:
        """Return the number of an actor's first rollout in an attempt that starts at `update`."""
        return self.batch(self.trainer_of(actor), update).start + actor // self.trainers


def first_version(job: Job) -> int:
    """Return the batches that the run has learnt from as this attempt begins."""
    saved = job.saved("trainer")
    return saved[0]["version"] if saved else 0
