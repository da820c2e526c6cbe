"""How weights reach the actors, and which update each rollout is for.

That update is fixed in advance, and an actor starts a rollout only with weights that are at most
`actor.max_lag` updates older. So the policy lag and the memory are bounded, and no experience is dropped.
"""

from dataclasses import dataclass

from hpcrl.rl.inference import Weights


@dataclass(frozen=True)
class PolicyUpdate:
    """From a trainer to actors."""

    version: int  # The number of updates that made the weights.
    weights: Weights


@dataclass(frozen=True)
class ActorAssignment:
    """Actors are assigned to the trainers round robin, and a trainer takes rollouts from its own in turn."""

    trainers: int
    actors: int
    rollouts: int | None  # In a trainer's batch; None is one from each of its actors.

    def trainer_of(self, actor: int) -> int:
        return actor % self.trainers

    def actors_of(self, trainer: int) -> range:
        return range(trainer, self.actors, self.trainers)

    def batch_size(self, trainer: int) -> int:
        """Return how many rollouts make an update. Those of update u are numbered from u times that."""
        return self.rollouts or len(self.actors_of(trainer))

    def share_of(self, trainer: int) -> float:
        """Return a trainer's fraction of all the rollouts of an update."""
        return self.batch_size(trainer) / sum(map(self.batch_size, range(self.trainers)))

    def first_number(self, actor: int, update: int) -> int:
        """Return the number of an actor's first rollout in an attempt that starts at `update`."""
        return update * self.batch_size(self.trainer_of(actor)) + actor // self.trainers
