"""The evaluator role: the shared one, with the on-policy network."""

from hpcrl.envs.batch import EnvBatch
from hpcrl.envs.closing import closing_on_error
from hpcrl.nn.arrays import Weights
from hpcrl.rl.evaluation.evaluator import Evaluator
from hpcrl.rl.on_policy.policy import Policy
from hpcrl.rl.on_policy.setup import Setup
from hpcrl.runtime.job import Job


def make_evaluator(
    job: Job, setup: Setup, envs: EnvBatch, seeds: range, steps_per_turn: int = 1
) -> Evaluator:
    """Return an evaluator that plays in `envs`, and closes them. A tie goes to the newer weights."""
    with closing_on_error(envs):
        policy = Policy.of(setup.model, job.device, job.threads)

        def with_weights(arrays: Weights) -> Policy:
            policy.inference.load(arrays)
            return policy

        model = setup.model.tree()
        return Evaluator(
            job,
            setup.config,
            model,
            with_weights,
            envs,
            seeds,
            replace_ties=True,
            steps_per_turn=steps_per_turn,
        )
