"""The actor-critic's environments that have several agents."""

from typing import Any

from gymnasium.spaces import Box

from hpcrl.actor_critic.config import EnvSettings
from hpcrl.envs import construction
from hpcrl.envs.closing import closing
from hpcrl.envs.masks import has_masks
from hpcrl.envs.multi_agent import is_multi_agent, survey
from hpcrl.envs.multi_agent.game import Game
from hpcrl.envs.multi_agent.joint import AGENTS_KEY
from hpcrl.envs.multi_agent.survey import Agents
from hpcrl.envs.spaces import Spaces
from hpcrl.envs.variant import SOLVER_ID


def make_game(env: EnvSettings, **options: Any) -> Game:
    """Return one environment in this process. `options` are laid over `env.options`."""
    with construction.blame_options(env.id, env.options | options):
        return construction.make_game(env.id, env.variant, **(env.options | options))


def make_joint_env(env: EnvSettings, **options: Any) -> Any:
    """Return a simulator's agents as one gymnasium environment."""
    with construction.blame_options(env.id, env.options | options):
        return construction.make_task(env.id, env.variant, **(env.options | options))


def agents_of(env: EnvSettings) -> Agents | None:
    """Check an environment, and return its agents, or None if it is a single agent's."""
    if not (is_multi_agent(env.id) or env.id == SOLVER_ID):
        return None
    if not env.is_asynchronous:
        with closing(make_game(env)) as game:
            return survey.check(game)
    with closing(make_joint_env(env)) as joint:
        if AGENTS_KEY not in joint.metadata:
            return None
        names, observations, actions = joint.metadata[AGENTS_KEY]
        flatten = not isinstance(observations, Box)  # The joint observation is flat, and has no parts.
        return Agents(names, [Spaces(observations, actions, flatten, has_masks(joint))] * len(names))
