"""How weights reach the actors, and which update each rollout is for.

That update is fixed in advance, and an actor starts a rollout only with weights that are at most
`actor.max_lag` updates older. So the policy lag and the memory are bounded, and no experience is dropped.
"""

import math
from dataclasses import dataclass

from hpcrl.actor_critic.config import ActorCriticConfig
from hpcrl.rl.inference import Weights
from hpcrl.runtime.scaling import grown, share_of

FEWEST_GAMES = 4  # Of an actor. With fewer, its time would go on calls and messages.
GROWTH_UPDATES = 2500  # A growing batch is m times its first size from update m * m times this.


@dataclass(frozen=True)
class PolicyUpdate:
    """From a trainer to actors."""

    version: int  # The number of updates that made the weights.
    weights: Weights


class ActorAssignment:
    """Actors are assigned to the trainers round robin, and a trainer takes rollouts from its own in turn.

    Unless the settings give sizes for each rank, the batch is about the same on any number of ranks.
    """

    def __init__(self, config: ActorCriticConfig, trainers: int, actors: int) -> None:
        self.trainers, self.actors = trainers, actors
        actor, rollouts = config.actor, config.trainer.rollouts
        self.games = actor.games or max(
            min(FEWEST_GAMES, actor.first_games), round(actor.first_games / actors)
        )
        self._grows = not (actor.games or actor.total_games or rollouts)
        total = max(trainers, round(actor.first_games / self.games))
        self._first_batches = [
            rollouts or (len(self.actors_of(trainer)) if actor.games else share_of(total, trainer, trainers))
            for trainer in range(trainers)
        ]

    def trainer_of(self, actor: int) -> int:
        return actor % self.trainers

    def actors_of(self, trainer: int) -> range:
        return range(trainer, self.actors, self.trainers)

    def batch(self, trainer: int, update: int) -> range:
        """Return the numbers of the rollouts that make a trainer's batch for an update."""
        times = grown(1, update, after=GROWTH_UPDATES, power=0.5, step=1) if self._grows else 1
        earlier = update + sum(update - GROWTH_UPDATES * m * m for m in range(2, times + 1))
        first = self._first_batches[trainer]
        return range(first * earlier, first * (earlier + times))

    def share_of(self, trainer: int) -> float:
        """Return a trainer's fraction of all the rollouts of an update."""
        return self._first_batches[trainer] / sum(self._first_batches)

    def first_number(self, actor: int, update: int) -> int:
        """Return the number of an actor's first rollout in an attempt that starts at `update`."""
        return self.batch(self.trainer_of(actor), update).start + actor // self.trainers


def most_trainers(config: ActorCriticConfig) -> float:
    """Return how many trainers can have a rollout each without making the batch larger."""
    if config.actor.games or config.trainer.rollouts:
        return math.inf
    return max(1, config.actor.first_games // FEWEST_GAMES)
