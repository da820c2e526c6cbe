"""The evaluator role: greedy episodes on fixed seeds choose the best model."""

from hpcrl.envs.closing import closing_on_error
from hpcrl.rl.episodes import episode_seeds
from hpcrl.rl.evaluator import Evaluator
from hpcrl.robot.config import RobotConfig
from hpcrl.robot.policy import GaussianPolicy
from hpcrl.robot.roles.setup import set_up
from hpcrl.robot.tasks.wrappers import SEED_LIMIT
from hpcrl.runtime.job import Job


def make_evaluator(job: Job, config: RobotConfig) -> Evaluator:
    setup = set_up(job, config)
    with closing_on_error(setup.env):
        envs, episodes = setup.env_list(1, job.threads), setup.config.eval.selection_episodes
        assert episodes
        seeds = episode_seeds(config.run.seed, "evaluator", episodes, below=SEED_LIMIT // 2)
        return Evaluator(
            job, config, setup.model.tree(), lambda weights: GaussianPolicy(dict(weights)), envs, seeds
        )
