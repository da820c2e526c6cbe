"""The trainer role: learn, and send the weights to the collectors and the evaluator."""

from hpcrl.envs.closing import closing_on_error
from hpcrl.rl.evaluator import EvalRequests
from hpcrl.robot.config import RobotConfig
from hpcrl.robot.protocol import Transitions
from hpcrl.robot.roles.methods import OffPolicy, OnPolicy
from hpcrl.robot.roles.setup import set_up
from hpcrl.runtime.job import Job
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import Loop


class Trainer:
    def __init__(self, job: Job, config: RobotConfig) -> None:
        self._job, self._setup = job, set_up(job, config)
        self._envs = self._setup.env_list(
            1, job.threads
        )  # It stays open, since hindsight asks it for rewards.
        method = OffPolicy if config.algorithm.name == "sac" else OnPolicy
        with closing_on_error(self._envs):
            self._method = method(job, self._setup)

    def run(self) -> Loop:
        job, method = self._job, self._method
        for _ in job.received(Transitions):
            pass  # A checkpoint held these, and their episodes are gone.
        eval_requests = EvalRequests(job, self._setup.config.eval, method.weights)
        while not job.stopping:
            job.publish(method.policy_update(), to=["collector"])
            yield from method.learn()
            yield from eval_requests.send_if_due()
        eval_requests.send_last()

    def close(self) -> None:
        self._envs.close()

    def state(self) -> Tree:
        model = self._setup.model.tree() | {"weights": self._method.weights()}
        return {"model": model, **self._method.state()}
