"""The trainer role: learn, give the collectors their orders, and offer weights to be scored."""

from collections import deque

from hpcrl.robot.config import RobotConfig
from hpcrl.robot.methods import OffPolicy, OnPolicy
from hpcrl.robot.protocol import Candidate, Transitions
from hpcrl.robot.start import start
from hpcrl.runtime.job import Job
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import Loop


class Trainer:
    def __init__(self, job: Job, config: RobotConfig) -> None:
        begun = start(job, config)
        assert begun.config.eval.every_steps
        self._job, self._model, self._every = job, begun.model, begun.config.eval.every_steps
        self._method = OffPolicy(job, begun) if config.algorithm.name == "sac" else OnPolicy(job, begun)

    def run(self) -> Loop:
        job = self._job
        deque(job.received(Transitions), maxlen=0)  # Saved by a run in one process, from episodes now gone.
        offers = job.counters.steps // self._every
        while not job.stopping:
            job.publish(self._method.orders(), to=["collector"])
            yield from self._method.learn()
            if job.counters.steps // self._every > offers and job.counters.updates:
                offers = job.counters.steps // self._every
                self._offer()
        self._offer(last=True, finished=job.progress >= 1)

    def state(self) -> Tree:
        return {"model": self._model.with_weights(self._method.weights()).tree(), **self._method.state()}

    def _offer(self, **ending: bool) -> None:
        """A publication, since the trainer must never wait for an evaluator whose environment has failed."""
        counters = self._job.counters
        self._job.publish(
            Candidate(counters.updates, counters.steps, self._method.weights(), **ending), to=["evaluator"]
        )
