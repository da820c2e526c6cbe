"""The actor-critic's roles: those of the on-policy learner, in its environments."""

import functools
import math

from hpcrl.actor_critic.config import ActorCriticConfig
from hpcrl.actor_critic.envs import eval_episodes, make_envs, make_eval_envs, separate_envs
from hpcrl.actor_critic.model import stacked_frames, starting_model
from hpcrl.actor_critic.multi_agent import roles as multi_agent
from hpcrl.actor_critic.multi_agent.envs import agents_of
from hpcrl.envs.batch import EnvList
from hpcrl.envs.construction import is_atari
from hpcrl.rl.asynchronous.evaluator import RemoteEvaluator
from hpcrl.rl.asynchronous.worker import Worker
from hpcrl.rl.episodes import episode_seeds
from hpcrl.rl.evaluation.evaluator import Evaluator
from hpcrl.rl.inference.server import InferenceServer
from hpcrl.rl.model import earlier_model
from hpcrl.rl.on_policy.architecture import Architecture
from hpcrl.rl.on_policy.roles.actor import Actor, BaseActor
from hpcrl.rl.on_policy.roles.asynchronous import AsynchronousTrainer, make_worker
from hpcrl.rl.on_policy.roles.evaluator import make_evaluator
from hpcrl.rl.on_policy.roles.inference import make_server
from hpcrl.rl.on_policy.roles.trainer import Trainer
from hpcrl.rl.on_policy.setup import Setup
from hpcrl.runtime.job import Job

GROWTH_UPDATES = 2500


def set_up(job: Job, config: ActorCriticConfig) -> Setup:
    model = starting_model(config, earlier_model(job, config.run, "actor_critic"))
    learning, is_an_atari_game = config.learning, is_atari(config.env.id)
    if learning.clip_rewards is None:
        learning = learning.model_copy(update={"clip_rewards": is_an_atari_game})
    has_stated_batch = config.actor.games or config.actor.total_games or config.trainer.rollouts
    has_episodic_life = config.env.options.get("episodic_life", learning.method == "pqn")
    return Setup(
        config,
        model,
        functools.partial(make_envs, config.env, model.spaces, threads=job.threads, training=True),
        config.actor,
        config.trainer,
        learning,
        growth_updates=None if has_stated_batch else GROWTH_UPDATES,
        frames=stacked_frames(config.env, model.spaces, Architecture.of(model)),
        episodic_life=is_an_atari_game and bool(has_episodic_life),
    )


def trainer(job: Job, config: ActorCriticConfig) -> Trainer:
    if agents := agents_of(config.env):
        return multi_agent.trainer(job, config, agents)
    kind = AsynchronousTrainer if config.env.is_asynchronous else Trainer
    return kind(job, set_up(job, config))


def actor(job: Job, config: ActorCriticConfig) -> BaseActor | Worker:
    if agents := agents_of(config.env):
        return multi_agent.actor(job, config, agents)
    setup = set_up(job, config)
    if not config.env.is_asynchronous:
        return Actor(job, setup)
    return make_worker(job, setup, functools.partial(separate_envs, config.env, setup.model.spaces, 1))


def inference(job: Job, config: ActorCriticConfig) -> InferenceServer:
    return make_server(job, set_up(job, config))


def evaluator(job: Job, config: ActorCriticConfig) -> Evaluator:
    if agents := agents_of(config.env):
        return multi_agent.evaluator(job, config, agents)
    setup = set_up(job, config)
    seeds = episode_seeds(config.run.seed, "evaluator", eval_episodes(config, in_training=True))
    if config.env.is_asynchronous:
        return RemoteEvaluator(job, config, setup.model.tree(), seeds, "actor")
    envs = make_eval_envs(config, setup.model.spaces, len(seeds), threads=job.threads)
    # An actor on the same rank hardly waits for it. Separate environments yield after each one's step.
    steps_per_turn = math.ceil(config.actor.rollout / 4) * (len(envs) if isinstance(envs, EnvList) else 1)
    return make_evaluator(job, setup, envs, seeds, steps_per_turn)
