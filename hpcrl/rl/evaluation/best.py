"""Keeping a run's best model, in best.h5 and in its checkpoints."""

import contextlib

from hpcrl.runtime.errors import DamagedFile
from hpcrl.runtime.job import Job
from hpcrl.runtime.store import storage
from hpcrl.runtime.store.storage import Tree


class BestModel:
    """The best model so far. The role that holds it puts `model` in its state, as `best`.

    model: stands until another is kept. A resumed run has its saved one instead.
    conditions: describes how scores are measured. Scores under other conditions are not compared.
    replace_ties: a model that scores the same as the best replaces it.

    Of a role's instances, only the first writes the file.
    """

    def __init__(self, job: Job, model: Tree, *, conditions: str = "", replace_ties: bool = False) -> None:
        self._job, self._conditions, self._replace_ties = job, conditions, replace_ties
        self.model = _saved_best(job) or model

    @property
    def score(self) -> float | None:
        """None until a model has been offered with a score."""
        return self.model.get("score")

    @property
    def is_stale(self) -> bool:
        """The score is from other conditions, so the model should be offered again with a new one."""
        return self.score is not None and self.model.get("conditions") != self._conditions

    def offer(self, model: Tree, score: float | None) -> bool:
        """Keep the model if its score is higher, and return whether it was kept.

        Until something has a score, the newest model is the best guess, even one with a score of None.
        """
        if self.score is None:
            is_better = True
        elif score is None:
            is_better = False
        else:
            is_better = self.is_stale or score > self.score or (self._replace_ties and score == self.score)
        if is_better:
            self.replace_with(model, score)
        return is_better

    def replace_with(self, model: Tree, score: float | None) -> None:
        """Keep the model, whatever its score."""
        self.replace(model | {"score": score, "conditions": self._conditions})

    def replace(self, model: Tree) -> None:
        """Keep the model, for applications that have a rule of their own."""
        self.model = model
        self.write()

    def write(self) -> None:
        """Write best.h5. Call this as the role begins to run, since the file may be missing or newer."""
        if self._job.index == 0:
            self._job.save_best(self.model)


def _saved_best(job: Job) -> Tree | None:
    states = job.saved()
    if states and states[0].get("best"):
        return states[0]["best"]
    if job.resumed:  # The role failed before the checkpoint, and so saved no state.
        with contextlib.suppress(DamagedFile):
            return storage.read(job.directory / "best.h5")["model"]
    return None
