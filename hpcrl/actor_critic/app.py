"""The actor-critic's roles, the ranks that hold them, and its commands."""

from collections.abc import Sequence

from hpcrl.actor_critic.config import ActorCriticConfig, EvalConfig
from hpcrl.actor_critic.roles.protocol import most_trainers
from hpcrl.rl.settings import check_tasks
from hpcrl.runtime.application import Application, Command, RoleKind
from hpcrl.runtime.comm.hardware import Hardware
from hpcrl.runtime.comm.placement import gpu_ranks_first, gpus_for
from hpcrl.runtime.errors import UsageError

RANKS_FOR_OWN_EVALUATOR = 4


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
    if (config.trainer.combine == "average" and trainers > 1) or len(actors) < 2 * trainers:
        roles["inference"] = []
    return roles


def is_tiny(config: ActorCriticConfig) -> bool:
    """Tell whether the network is the small dense one."""
    from hpcrl.actor_critic.envs import spaces_of

    name = config.model.name
    return name == "dense" or (name == "auto" and len(spaces_of(config.env).input_shape) != 3)


APP = Application(
    name="actor_critic",
    summary="IMPALA-style actor-critic (V-trace) for discrete actions and Atari.",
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
    former_messages={"Policy": "PolicyUpdate", "Candidate": None},
)
