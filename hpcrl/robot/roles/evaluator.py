"""The evaluator role: greedy episodes on fixed seeds choose the best model."""

from hpcrl.rl.episodes import episode_seeds, run_episodes
from hpcrl.rl.evaluator import Evaluator, Weights
from hpcrl.rl.scores import Summary, summarise
from hpcrl.robot.config import RobotConfig
from hpcrl.robot.policy import GaussianPolicy
from hpcrl.robot.roles.setup import set_up
from hpcrl.robot.tasks.wrappers import SEED_LIMIT
from hpcrl.runtime.job import Job
from hpcrl.runtime.settings.credentials import hidden
from hpcrl.runtime.world import Steps


def make_evaluator(job: Job, config: RobotConfig) -> Evaluator:
    setup = set_up(job, config)
    envs, settings = setup.env_list(1, job.threads), setup.config.eval
    assert settings.selection_episodes
    seeds = episode_seeds(config.run.seed, "evaluator", settings.selection_episodes, below=SEED_LIMIT // 2)

    def score(weights: Weights) -> Steps[Summary]:
        episodes = yield from run_episodes(GaussianPolicy(dict(weights)), envs, seeds, settings.max_steps)
        return summarise(episodes)

    conditions = repr((hidden(config.env.options), config.env.max_steps, seeds, settings.max_steps))
    return Evaluator(job, config, setup.model.tree(), score, conditions=conditions, close=envs.close)
