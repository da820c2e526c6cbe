"""UniZero's one role, which every rank holds, and its commands."""

from collections.abc import Sequence, Set
from typing import Any

from hpcrl.rl.settings import check_tasks
from hpcrl.runtime.application import Application, Command, RoleKind
from hpcrl.runtime.comm.hardware import Hardware
from hpcrl.unizero.config import EvalConfig, ExportConfig, ModelSettings, UniZeroConfig

TINY_WIDTH = 64


def plan(config: UniZeroConfig, hardware: Sequence[Hardware]) -> dict[str, Sequence[int]]:
    return {"trainer": range(len(hardware))}


def is_tiny(config: UniZeroConfig) -> bool:
    """Tell whether the model is narrow, and sees no images."""
    from hpcrl.unizero.tasks import describe_task

    tasks = (describe_task(config.env, name) for name in config.env.tasks)
    return config.model.width <= TINY_WIDTH and not any(task.is_image for task in tasks)


def defaults(config: UniZeroConfig, given: Set[str]) -> dict[str, Any]:
    from hpcrl.unizero import defaults

    return defaults.defaults(config, given)


APP = Application(
    name="unizero",
    summary="Multi-task UniZero: MuZero-style planning with one transformer world model.",
    config=UniZeroConfig,
    roles=(RoleKind("trainer", "hpcrl.unizero.training.trainer:Trainer", gpu="first", collective=True),),
    plan=plan,
    check=check_tasks,
    is_tiny=is_tiny,
    defaults=defaults,
    commands=(
        Command(
            "eval",
            ("RUN",),
            "Play eval.episodes greedy episodes of each task, over any number of ranks.",
            "hpcrl.unizero.commands:evaluate",
            EvalConfig,
            several_runs=True,
        ),
        Command(
            "export",
            ("RUN", "OUT.onnx"),
            "Write one task's network as ONNX.",
            "hpcrl.unizero.commands:export",
            ExportConfig,
        ),
    ),
    shown={"steps_per_second": "steps/s", "eval/returns": "eval", "eval/score": "score", "eval/best": "best"},
    curves=("eval/score", "eval/return/*", "*/episode_return"),
    compile="hpcrl.unizero.warm_up:compile_kernels",
    agent="hpcrl.unizero.agent:load",
    farewell="Score its best model with: python -m hpcrl.unizero eval {run}",
    inherited=tuple(f"model.{name}" for name in ModelSettings.model_fields),
)
