"""The evaluator role: the shared one, playing greedy episodes in environments of its own."""

import math

from hpcrl.actor_critic.config import ActorCriticConfig
from hpcrl.actor_critic.envs import describe_observations, eval_episodes, make_eval_envs
from hpcrl.actor_critic.model import starting_model
from hpcrl.actor_critic.policy import CategoricalPolicy
from hpcrl.envs.batch import EnvList
from hpcrl.envs.closing import closing_on_error
from hpcrl.envs.spaces import Spaces
from hpcrl.rl.episodes import episode_seeds
from hpcrl.rl.evaluator import Evaluator, Weights
from hpcrl.runtime.job import Job


def make_evaluator(job: Job, config: ActorCriticConfig) -> Evaluator:
    seeds = episode_seeds(config.run.seed, "evaluator", eval_episodes(config, in_training=True))
    described = describe_observations(config.env)
    with closing_on_error(make_eval_envs(config, len(seeds), job.threads)) as envs:
        assert isinstance(envs.spaces, Spaces)
        model = starting_model(job, config, envs.spaces)
        # An actor on the same rank hardly waits for it. Separate environments yield after each one's step.
        steps = math.ceil(config.actor.rollout / 4) * (len(envs) if isinstance(envs, EnvList) else 1)

        def make_policy(weights: Weights) -> CategoricalPolicy:
            model.inference.load(weights)
            return CategoricalPolicy(model.inference)

        tree = model.tree() | described
        return Evaluator(job, config, tree, make_policy, envs, seeds, replace_ties=True, steps_per_turn=steps)
