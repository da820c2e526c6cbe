"""The roles of a run with several agents."""

from typing import NoReturn

from hpcrl.actor_critic.config import ActorCriticConfig
from hpcrl.actor_critic.envs import eval_episodes
from hpcrl.actor_critic.multi_agent import simulators
from hpcrl.actor_critic.multi_agent.evaluation import MultiAgentEvaluator
from hpcrl.actor_critic.multi_agent.model import starting_model
from hpcrl.actor_critic.multi_agent.training import MultiAgentActor, MultiAgentTrainer
from hpcrl.envs.multi_agent.survey import Agents
from hpcrl.rl.asynchronous.evaluator import RemoteEvaluator
from hpcrl.rl.asynchronous.worker import Worker
from hpcrl.rl.episodes import episode_seeds
from hpcrl.rl.evaluation.evaluator import Evaluator
from hpcrl.rl.model import earlier_model
from hpcrl.rl.on_policy.roles.trainer import Trainer
from hpcrl.rl.on_policy.setup import Setup
from hpcrl.runtime.job import Job


def trainer(job: Job, config: ActorCriticConfig, agents: Agents) -> Trainer:
    kind = simulators.SimulatorTrainer if config.env.is_asynchronous else MultiAgentTrainer
    return kind(job, _set_up(job, config, agents))


def actor(job: Job, config: ActorCriticConfig, agents: Agents) -> MultiAgentActor | Worker:
    setup = _set_up(job, config, agents)
    return simulators.make_worker(job, setup) if config.env.is_asynchronous else MultiAgentActor(job, setup)


def evaluator(job: Job, config: ActorCriticConfig, agents: Agents) -> Evaluator:
    model = _set_up(job, config, agents).model
    seeds = episode_seeds(config.run.seed, "evaluator", eval_episodes(config, in_training=True))
    if config.env.is_asynchronous:
        return RemoteEvaluator(job, config, model.tree(), seeds, "actor")
    return MultiAgentEvaluator(job, config, model, seeds)


def _set_up(job: Job, config: ActorCriticConfig, agents: Agents) -> Setup:
    config.refuse_for_several_agents()  # A solver's agents are known only now.
    model = starting_model(config, agents, earlier_model(job, config.run, "actor_critic"))
    return Setup(config, model, _no_envs, config.actor, config.trainer, config.learning)


def _no_envs(count: int) -> NoReturn:
    raise AssertionError("the actors of several agents make their own games")
