"""The evaluator role: the shared one, playing greedy episodes in environments of its own."""

import math

from hpcrl.actor_critic.config import ActorCriticConfig
from hpcrl.actor_critic.envs import describe_observations, eval_episodes, make_eval_envs
from hpcrl.actor_critic.model import starting_model
from hpcrl.actor_critic.policy import CategoricalPolicy
from hpcrl.envs.batch import EnvList
from hpcrl.envs.spaces import Spaces
from hpcrl.rl.episodes import episode_seeds, run_episodes
from hpcrl.rl.evaluator import Evaluator, Weights
from hpcrl.rl.scores import Summary, summarise
from hpcrl.rl.turns import in_turns
from hpcrl.runtime.job import Job
from hpcrl.runtime.settings.credentials import hidden
from hpcrl.runtime.world import Steps


def make_evaluator(job: Job, config: ActorCriticConfig) -> Evaluator:
    seeds = episode_seeds(config.run.seed, "evaluator", eval_episodes(config, in_training=True))
    envs = make_eval_envs(config, len(seeds), job.threads)
    assert isinstance(envs.spaces, Spaces)
    model = starting_model(job, config, envs.spaces)
    # An actor on the same rank hardly waits for it. Separate environments yield after each one's step.
    steps_per_turn = math.ceil(config.actor.rollout / 4) * (len(envs) if isinstance(envs, EnvList) else 1)

    def score(weights: Weights) -> Steps[Summary]:
        model.inference.load(weights)
        playing = run_episodes(CategoricalPolicy(model.inference), envs, seeds, config.eval.max_steps)
        episodes = yield from in_turns(playing, pieces=steps_per_turn)
        return summarise(episodes, by_win_rate=True)

    conditions = repr((hidden(config.env.options), seeds, config.eval.max_steps))
    return Evaluator(
        job,
        config,
        model.tree() | describe_observations(config.env),
        score,
        conditions=conditions,
        replace_ties=True,
        close=envs.close,
    )
