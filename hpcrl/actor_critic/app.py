"""The actor-critic's roles, the ranks that hold them, and its commands."""

from collections.abc import Sequence, Set
from typing import Any

from hpcrl.actor_critic.config import ATARI_DEFAULTS, ONE_STEP_DEFAULTS, ActorCriticConfig, EvalConfig
from hpcrl.actor_critic.roles.protocol import most_trainers
from hpcrl.rl.settings import check_tasks, default_budget, probing
from hpcrl.runtime.application import Application, Command, RoleKind
from hpcrl.runtime.comm.hardware import Hardware
from hpcrl.runtime.comm.placement import gpu_ranks_first, gpus_for
from hpcrl.runtime.errors import UsageError

RANKS_FOR_OWN_EVALUATOR = 4
TINY_WIDTH = 128


def plan(config: ActorCriticConfig, hardware: Sequence[Hardware]) -> dict[str, Sequence[int]]:
    """Return each role's ranks. Trainers take the GPUs, and actors the rest, or all if too few are left."""
    ranks = gpu_ranks_first(hardware)
    evaluator, wanted = ranks[-1], config.trainer.count
    if wanted and wanted > len(ranks):
        raise UsageError(
            f"trainer.count={wanted} needs as many ranks, and there are {len(ranks)}. Lower it, or start "
            f"with mpiexec -n {wanted}."
        )
    if len(ranks) >= RANKS_FOR_OWN_EVALUATOR and wanted != len(ranks):
        ranks.pop()
    gpus = gpus_for("trainer", config.run, hardware)
    cores = round(sum(rank.cores for rank in hardware))
    available = min(gpus, len(ranks)) or max(1, min(len(ranks), cores) // 2)
    trainers = wanted or int(min(available, most_trainers(config)))
    actors = ranks[trainers:] if 2 * trainers <= len(ranks) else ranks
    roles: dict[str, Sequence[int]] = {"trainer": ranks[:trainers], "actor": actors, "evaluator": [evaluator]}
    # A server holds one model, and may take half of the actors' ranks. Each trainer needs an actor.
    # It also keeps no memory of their episodes.
    has_many_models = config.trainer.combine == "average" and trainers > 1
    if has_many_models or len(actors) < 2 * trainers or config.model.memory != "none":
        roles["inference"] = []
    return roles


def is_tiny(config: ActorCriticConfig) -> bool:
    """Tell whether the network is the small dense one."""
    from hpcrl.actor_critic.architecture import Architecture
    from hpcrl.actor_critic.envs import spaces_of

    architecture = Architecture.of(config.model, spaces_of(config.env))
    return architecture.name == "dense" and architecture.width <= TINY_WIDTH


def defaults(config: ActorCriticConfig, given: Set[str]) -> dict[str, Any]:
    """Return the defaults that follow from the task, the method and the budget."""
    from hpcrl.envs.construction import is_known_atari

    values: dict[str, Any] = default_budget(config, given, lambda: config.run.steps)
    if config.learning.method != "ppo":
        values |= ONE_STEP_DEFAULTS
    else:
        values["actor.max_lag"] = max(1, config.actor.refresh - 1)
        if is_known_atari(config.env.id):
            values |= ATARI_DEFAULTS
    if "learning.reward_scale" in given:
        values["learning.normalise_returns"] = False
    if not config.has_built_in_method:  # Its loss may know nothing of them.
        values["env.masks"] = False
    values["learning.clip_rewards"] = is_known_atari(config.env.id)
    if not config.model.width and ":" not in config.model.name:
        with probing():
            values["model.width"] = _width(config) or None
    return values


def _width(config: ActorCriticConfig) -> int:
    from hpcrl.actor_critic.architecture import Architecture
    from hpcrl.actor_critic.envs import spaces_of

    if not config.run.init_from:
        return Architecture.of(config.model, spaces_of(config.env)).width
    from hpcrl.actor_critic.model import saved_architecture
    from hpcrl.runtime.store.models import read_model

    saved = read_model(config.run.init_from, "actor_critic")
    return saved_architecture(saved.model, saved.settings["model"]["name"]).width


APP = Application(
    name="actor_critic",
    summary="Batched actor-critic (PPO, V-trace) for discrete actions and Atari.",
    config=ActorCriticConfig,
    roles=(
        RoleKind("trainer", "hpcrl.actor_critic.roles.trainer:Trainer", gpu="first", collective=True),
        RoleKind("inference", "hpcrl.actor_critic.roles.inference:make_server", gpu="first", serves="actor"),
        RoleKind("actor", "hpcrl.actor_critic.roles.actor:Actor", gpu="shared", expendable=True),
        RoleKind(
            "evaluator", "hpcrl.actor_critic.roles.evaluator:make_evaluator", gpu="shared", observer=True
        ),
    ),
    plan=plan,
    check=check_tasks,
    is_tiny=is_tiny,
    defaults=defaults,
    commands=(
        Command(
            "eval",
            ("RUN",),
            "Play eval.episodes greedy episodes, over any number of ranks.",
            "hpcrl.actor_critic.commands:evaluate",
            EvalConfig,
            several_runs=True,
        ),
        Command(
            "export", ("RUN", "OUT.onnx"), "Write the network as ONNX.", "hpcrl.actor_critic.commands:export"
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
    agent="hpcrl.actor_critic.agent:load",
    farewell="Score its best model with: python -m hpcrl.actor_critic eval {run}",
)
