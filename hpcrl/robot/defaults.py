"""The defaults of a new run that follow from its task."""

import math
from collections.abc import Set
from typing import Any

from gymnasium.spaces import flatdim

from hpcrl.envs.closing import closing
from hpcrl.rl.settings import default_budget, probing, steps_of_episodes
from hpcrl.robot.config import TASK_DEFAULTS, RobotConfig
from hpcrl.robot.roles.setup import chosen_encoder, pretrained_model
from hpcrl.robot.tasks import panda
from hpcrl.robot.tasks.construction import make_env
from hpcrl.robot.tasks.goals import goals_of
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.settings.schema import flatten

WARM_UP_EPISODES = 10


def defaults(config: RobotConfig, given: Set[str]) -> dict[str, Any]:
    """Return the budget, the warm-up, and what each null stands for. A given replay ratio stays as it is."""
    tasks = [] if panda.is_panda_id(config.env.id) else [config.env.id]
    values: dict[str, Any] = default_budget(
        config, given, lambda: steps_of_episodes(tasks, 500, least=50_000)
    )
    if config.normalises:  # A policy that learns from less than a few episodes settles on its first gait.
        budget = values.get("run.steps", config.run.steps) or math.inf
        warm_up = min(steps_of_episodes(tasks, WARM_UP_EPISODES, least=0), budget / 10)
        values["sac.warm_up"] = max(config.sac.warm_up, int(warm_up))
    sees_one_target = config.observation.uses_camera and panda.has_one_target(config.env.id)
    if config.normalises and config.algorithm.name == "sac" and sees_one_target:
        values["sac.hindsight"] = True
    if "sac.updates_per_step" in given:
        values["sac.final_updates_per_step"] = config.sac.updates_per_step
    values = {key: value for key, value in values.items() if key not in given}
    with probing():
        values |= _resolved(resolve.build(RobotConfig, flatten(RobotConfig, config.model_dump()) | values))
    return values


def _resolved(config: RobotConfig) -> dict[str, Any]:
    """Return the values that the roles would give to the settings which follow the environment."""
    values: dict[str, Any] = {}
    with closing(make_env(config, chosen_encoder(config, pretrained_model(config)))) as env:
        has_goals, inputs = goals_of(env, config) is not None, flatdim(env.observation_space)
        values["sac.target_entropy"] = -float(flatdim(env.action_space))
        if config.observation.keypoints:
            values["keypoints.bodies"] = env.get_wrapper_attr("scene").bodies
    full = flatten(RobotConfig, config.with_task_defaults(has_goals=has_goals, inputs=inputs).model_dump())
    values |= {key: full[key] for key in TASK_DEFAULTS}
    if config.algorithm.name != "sac":
        values["sac.hindsight"] = False
    return values
