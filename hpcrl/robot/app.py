"""The robot application's roles, the ranks that hold them, and its commands."""

from collections.abc import Sequence, Set
from typing import Any

from hpcrl.rl.settings import check_tasks
from hpcrl.robot.config import EvalConfig, ExportConfig, RobotConfig
from hpcrl.runtime.application import Application, Command, RoleKind
from hpcrl.runtime.comm.hardware import Hardware
from hpcrl.runtime.comm.placement import gpu_ranks_first
from hpcrl.runtime.settings.schema import is_fixed, leaves

RANKS_FOR_OWN_ROLES = 5
# The batch times the width squared. PPO's update is not a CUDA graph, so it needs more to gain.
TINY_SAC, TINY_PPO = 2**22, 2**26


def plan(config: RobotConfig, hardware: Sequence[Hardware]) -> dict[str, Sequence[int]]:
    """Return each role's ranks. In a small job every rank also collects, whenever it is otherwise idle."""
    ranks = gpu_ranks_first(hardware)
    collectors = ranks[1:-1] if len(ranks) >= RANKS_FOR_OWN_ROLES else ranks
    return {"trainer": ranks[:1], "collector": collectors, "evaluator": ranks[-1:]}


def check(config: RobotConfig) -> None:
    from hpcrl.robot.tasks import panda

    if not panda.is_panda_id(config.env.id):  # Those are registered only as a simulation starts.
        check_tasks(config)


def is_tiny(config: RobotConfig) -> bool:
    """Tell whether an update has too little arithmetic to pay for handing it to a GPU."""
    if config.algorithm.name == "ppo":
        return config.ppo.batch * max(config.ppo.hidden) ** 2 < TINY_PPO
    hidden = config.sac.hidden or _default_hidden(config)
    return config.sac.batch * max(hidden) ** 2 < TINY_SAC


def _default_hidden(config: RobotConfig) -> list[int]:
    from hpcrl.envs.closing import closing
    from hpcrl.robot.tasks.construction import make_env
    from hpcrl.robot.tasks.goals import goals_of

    has_goals = bool(config.sac.hindsight)
    if config.observation.is_state:
        with closing(make_env(config, None)) as env:
            has_goals = goals_of(env, config) is not None
    return config.with_task_defaults(has_goals=has_goals).sac.hidden or []


def defaults(config: RobotConfig, given: Set[str]) -> dict[str, Any]:
    from hpcrl.robot import defaults

    return defaults.defaults(config, given)


APP = Application(
    name="robot",
    summary="SAC and PPO for continuous control and robots, from states or from camera images.",
    config=RobotConfig,
    roles=(
        RoleKind("trainer", "hpcrl.robot.roles.trainer:Trainer", gpu="first"),
        RoleKind("collector", "hpcrl.robot.roles.collector:Collector", background=True, expendable=True),
        RoleKind("evaluator", "hpcrl.robot.roles.evaluator:make_evaluator", expendable=True, observer=True),
    ),
    plan=plan,
    check=check,
    is_tiny=is_tiny,
    defaults=defaults,
    commands=(
        Command(
            "eval",
            ("RUN",),
            "Play eval.episodes deterministic episodes, over any number of ranks.",
            "hpcrl.robot.commands:evaluate",
            EvalConfig,
            several_runs=True,
        ),
        Command(
            "export",
            ("RUN", "OUT.onnx"),
            "Write the policy, or its image encoder, as ONNX.",
            "hpcrl.robot.export:export",
            ExportConfig,
        ),
        Command(
            "collect",
            ("DIRECTORY",),
            "Record images for an autoencoder, over any number of ranks. Takes the files that training does.",
            "hpcrl.robot.tasks.recording:collect",
        ),
    ),
    shown={
        "steps_per_second": "steps/s",
        "episode_return": "return",
        "episode_success": "success",
        "eval/score": "eval",
        "eval/success_rate": "eval success",
        "eval/best": "best",
    },
    curves=("eval/score", "eval/success_rate", "episode_return", "steps_per_second"),
    inherited=tuple(key for key, field in leaves(RobotConfig) if is_fixed(field) and key != "env.drop"),
    agent="hpcrl.robot.agent:load",
    farewell="Score its best model with: python -m hpcrl.robot eval {run}",
)
