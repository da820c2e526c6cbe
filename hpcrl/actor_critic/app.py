"""The actor-critic's roles, the ranks that hold them, and its commands."""

from collections.abc import Sequence, Set
from pathlib import Path
from typing import Any

from hpcrl.actor_critic.config import ActorCriticConfig
from hpcrl.rl.on_policy.roles import placement
from hpcrl.rl.on_policy.settings import most_trainers
from hpcrl.rl.settings import check_tasks, eval_command
from hpcrl.runtime.application import Application, Command, RoleKind
from hpcrl.runtime.comm.hardware import Hardware
from hpcrl.runtime.errors import UsageError

TINY_WIDTH = 128


def plan(config: ActorCriticConfig, hardware: Sequence[Hardware]) -> dict[str, Sequence[int]]:
    if config.env.is_asynchronous:
        from hpcrl.rl.asynchronous.placement import plan as plan_asynchronous

        return plan_asynchronous(config, hardware, "actor", config.asynchronous_conflicts())
    if config.actor.max_lag is None:
        raise UsageError("actor.max_lag=null needs env.slow=true or env.ranks. Give a number, such as 1.")
    return placement.plan(
        config.run,
        hardware,
        wanted=config.trainer.count,
        most=most_trainers(config.actor, config.trainer),
        averages=config.trainer.combine == "average",
        has_lag=config.actor.max_lag > 0,
    )


def is_tiny(config: ActorCriticConfig) -> bool:
    """Tell whether the network is the small dense one."""
    from hpcrl.actor_critic.envs import spaces_of
    from hpcrl.actor_critic.model import architecture_for

    architecture = architecture_for(config.model, spaces_of(config.env))
    return list(architecture.encoders) == ["dense"] and architecture.width <= TINY_WIDTH


def defaults(config: ActorCriticConfig, given: Set[str]) -> dict[str, Any]:
    from hpcrl.actor_critic import defaults

    return defaults.defaults(config, given)


def preset(config: ActorCriticConfig) -> Path | None:
    from hpcrl.actor_critic import defaults

    return defaults.preset(config)


APP = Application(
    name="actor_critic",
    summary="Batched actor-critic (PPO, PQN, V-trace) for any actions and a fast simulator, and for Atari.",
    config=ActorCriticConfig,
    roles=(
        RoleKind("trainer", "hpcrl.actor_critic.roles:trainer", gpu="first", collective=True),
        RoleKind("inference", "hpcrl.actor_critic.roles:inference", gpu="first", serves="actor"),
        RoleKind("actor", "hpcrl.actor_critic.roles:actor", gpu="shared", expendable=True),
        RoleKind("evaluator", "hpcrl.actor_critic.roles:evaluator", gpu="shared", observer=True),
    ),
    plan=plan,
    check=check_tasks,
    is_tiny=is_tiny,
    defaults=defaults,
    preset=preset,
    around="hpcrl.envs.simulators.division:run_apart_from_copies",
    commands=(
        eval_command(ActorCriticConfig),
        Command(
            "export", ("RUN", "OUT.onnx"), "Write the network as ONNX.", "hpcrl.actor_critic.export:export"
        ),
    ),
    shown={
        "steps_per_second": "steps/s",
        "episode_return": "return",
        "entropy": "entropy",
        "eval/score": "eval",
        "eval/best": "best",
    },
    curves=("eval/score", "episode_return", "entropy", "steps_per_second"),
    compile="hpcrl.actor_critic.warm_up:compile_kernels",
    preload="hpcrl.actor_critic.warm_up:load_acting",
    agent="hpcrl.actor_critic.agent:load",
    farewell="Score its best model with: hpcrl actor_critic eval {run}",
)
