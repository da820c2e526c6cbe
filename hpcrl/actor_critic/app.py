"""The actor-critic's roles, the ranks that hold them, and its commands."""

from collections.abc import Sequence, Set
from pathlib import Path
from typing import Any

from hpcrl.actor_critic.config import ActorCriticConfig
from hpcrl.envs.multi_agent import is_multi_agent
from hpcrl.rl.on_policy.roles import placement
from hpcrl.rl.on_policy.settings import most_trainers
from hpcrl.rl.settings import GifSettings, check_tasks, eval_command
from hpcrl.runtime.application import Application, Command, RoleKind
from hpcrl.runtime.comm.hardware import Hardware
from hpcrl.runtime.comm.placement import gpus_for
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.settings import setting

TINY_WIDTH = 128


def plan(config: ActorCriticConfig, hardware: Sequence[Hardware]) -> dict[str, Sequence[int]]:
    if config.env.is_asynchronous:
        from hpcrl.rl.asynchronous.placement import plan as plan_asynchronous

        return plan_asynchronous(config, hardware, "actor", config.asynchronous_conflicts())
    if config.actor.max_lag is None:
        raise UsageError("actor.max_lag=null needs env.slow=true or env.ranks. Give a number, such as 1.")
    if is_multi_agent(config.env.id):
        return _plan_for_several_agents(config, hardware)
    return placement.plan(
        config.run,
        hardware,
        wanted=config.trainer.count,
        most=most_trainers(config.actor, config.trainer),
        averages=config.trainer.combine == "average",
        has_lag=config.actor.max_lag > 0,
    )


def _plan_for_several_agents(
    config: ActorCriticConfig, hardware: Sequence[Hardware]
) -> dict[str, Sequence[int]]:
    """There is no inference role. In a small job whose roles take turns, every rank both acts and trains."""
    most, has_lag = most_trainers(config.actor, config.trainer), bool(config.actor.max_lag)
    has_gpus = gpus_for("trainer", config.run, hardware)
    is_small = len(hardware) < placement.RANKS_FOR_OWN_EVALUATOR and not has_gpus
    wanted = config.trainer.count or (int(min(len(hardware), most)) if is_small and not has_lag else None)
    return placement.plan(config.run, hardware, wanted=wanted, most=most, has_lag=has_lag) | {"inference": []}


def is_tiny(config: ActorCriticConfig) -> bool:
    """Tell whether the network is the small dense one."""
    from hpcrl.actor_critic.envs import spaces_of
    from hpcrl.actor_critic.model import architecture_for
    from hpcrl.actor_critic.multi_agent.envs import agents_of

    agents = agents_of(config.env)
    networks = [
        architecture_for(config.model, one) for one in (agents.spaces if agents else [spaces_of(config.env)])
    ]
    return all(list(one.encoders) == ["dense"] and one.width <= TINY_WIDTH for one in networks)


def defaults(config: ActorCriticConfig, given: Set[str]) -> dict[str, Any]:
    from hpcrl.actor_critic import defaults

    return defaults.defaults(config, given)


def preset(config: ActorCriticConfig) -> Path | None:
    from hpcrl.actor_critic import defaults

    return defaults.preset(config)


class EvalKeys(GifSettings):
    opponent: str | None = setting(
        None,
        "Where agents compete, who plays the other teams: random, one of the game's scripts, or a run or "
        "model. null is the game's first script, or else random.",
        min_length=1,
    )


def evaluate_by(config: Any) -> str | None:
    if is_multi_agent(config.env.id) and not config.env.is_asynchronous:
        return "hpcrl.actor_critic.multi_agent.evaluation:evaluate_model"
    if config.eval.opponent:
        raise UsageError("eval.opponent is for agents that compete. Leave it out.")
    return None


APP = Application(
    name="actor_critic",
    summary="Batched actor-critic (PPO, PQN, V-trace) for any actions, for Atari, and for several agents.",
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
        eval_command(
            ActorCriticConfig,
            EvalKeys,
            load_tasks="hpcrl.actor_critic.agent:load_for_eval",
            evaluate_by=evaluate_by,
        ),
        Command(
            "export", ("RUN", "OUT.onnx"), "Write the network as ONNX.", "hpcrl.actor_critic.export:export"
        ),
    ),
    shown={
        "steps_per_second": "steps/s",
        "episode_return": "return",
        "pool_return": "against earlier",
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
