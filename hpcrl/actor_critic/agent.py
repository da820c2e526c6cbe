"""A trained actor-critic, for `hpcrl.load` and `eval`."""

import functools
from typing import Any

from hpcrl.actor_critic.config import ActorCriticConfig
from hpcrl.actor_critic.envs import eval_episodes, make_env, make_eval_envs
from hpcrl.actor_critic.multi_agent.agent import MultiAgent
from hpcrl.actor_critic.multi_agent.policies import has_several_agents
from hpcrl.actor_critic.multi_agent.simulators import joint_agent
from hpcrl.rl.model import Model
from hpcrl.rl.on_policy.policy import Policy
from hpcrl.rl.policy import Agent
from hpcrl.runtime.runner.resolve import over_saved
from hpcrl.runtime.store.models import SavedModel


def load(saved: SavedModel, task: str | None) -> Any:
    saved.require_task(task)
    config, model = over_saved(ActorCriticConfig, saved.settings, {}), Model.from_tree(saved.model)
    if has_several_agents(model):
        return MultiAgent(config, model, saved.device, saved.threads)
    return Agent(
        Policy.of(model, saved.device, saved.threads),
        model.spaces,
        functools.partial(make_env, config.env, model.spaces.has_inner_pictures),
        masked=config.env.masks,
        stacked=config.env.frames > 1,
        make_envs=functools.partial(make_eval_envs, config, model.spaces, threads=saved.threads or 1),
        episodes=eval_episodes(config),
    )


def load_for_eval(saved: SavedModel, config: ActorCriticConfig) -> dict[str, Agent]:
    is_joint = has_several_agents(Model.from_tree(saved.model))
    return {config.env.id: joint_agent(config, saved) if is_joint else load(saved, None)}
