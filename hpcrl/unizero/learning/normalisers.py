"""Following each task's observations and rewards, to keep its normalisation up to date."""

from collections.abc import Collection, Mapping
from typing import Any

from numpy.typing import NDArray

from hpcrl.rl.learning.moments import size_moments
from hpcrl.rl.learning.normaliser import Normaliser
from hpcrl.runtime.comm.group import Group
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import Loop
from hpcrl.unizero.config.training import LearningSettings
from hpcrl.unizero.learning.learner import Learner


class TaskNormalisers:
    """A `Normaliser` for each task. Build it once the learner has its first or its saved normalisations.

    saved: a `state()` to go on from.
    pretrained: the numbers of the tasks whose normalisation is that of run.init_from.
    """

    def __init__(
        self, learner: Learner, settings: LearningSettings, saved: Tree | None, pretrained: Collection[int]
    ) -> None:
        self._learner, self._settings = learner, settings
        self._normalisers = [
            Normaliser(
                learner.normalisations[number],
                task.spaces.parts,
                saved[str(number)] if saved else None,
                is_pretrained=number in pretrained,
            )
            for number, task in enumerate(learner.model.tasks)
        ]
        if not settings.normalise_observations:
            for normaliser in self._normalisers:
                normaliser.see_all_inputs()
            learner.apply_normalisations()

    def add(self, number: int, segments: Mapping[str, NDArray[Any]]) -> None:
        """Add the rewards and the observations [E, T, ...] that this rank has collected of a task."""
        normaliser, observations = self._normalisers[number], segments["observation"]
        normaliser.add_rewards(size_moments(segments["reward"]))
        normaliser.add_observations([observations.reshape(-1, *observations.shape[2:])])

    def merge(self, group: Group) -> Loop:
        """Give all ranks the statistics of all, and apply them. A learning rate of 0 applies nothing."""
        settings = self._settings
        if not (settings.normalise_rewards or settings.normalise_observations):
            return
        for normaliser in self._normalisers:
            yield from normaliser.merge(group)
        if not settings.rate:
            return
        for normaliser in self._normalisers:
            if settings.normalise_rewards:
                normaliser.scale_rewards()
            if settings.normalise_observations:
                normaliser.standardise()
        self._learner.apply_normalisations()

    def state(self) -> Tree:
        return {str(number): normaliser.state() for number, normaliser in enumerate(self._normalisers)}
