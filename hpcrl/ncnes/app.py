"""NCNES as the runtime sees it: its roles, their ranks, and its commands."""

from collections.abc import Sequence

from hpcrl.ncnes.config import EvalConfig, NcnesConfig
from hpcrl.runtime.application import Application, Command, RoleKind


def plan(config: NcnesConfig, ranks: Sequence[object]) -> dict[str, Sequence[int]]:
    """Rank 0 always has an evaluator, so that one rank holds all that a checkpoint needs."""
    return {"coordinator": [0], "evaluator": range(len(ranks))}


APP = Application(
    name="ncnes",
    summary="Negatively correlated natural evolution strategies, for any gymnasium task and for Atari.",
    config=NcnesConfig,
    roles=(
        RoleKind("coordinator", "hpcrl.ncnes.coordinator:Coordinator"),
        RoleKind("evaluator", "hpcrl.ncnes.evaluator:Evaluator", collective=True),
    ),
    plan=plan,
    commands=(
        Command(
            "eval",
            ("RUN",),
            "Play episodes with the best model, on any number of ranks.",
            "hpcrl.ncnes.evaluation:evaluate",
            EvalConfig,
        ),
        Command("export", ("RUN", "OUT.onnx"), "Write the best model as ONNX.", "hpcrl.ncnes.export:export"),
    ),
    shown={
        "fitness_mean": "fitness",
        "mean_score": "leading mean",
        "best_score": "best",
        "deviation": "deviation",
    },
    curves=("eval/score", "episode_return", "best_score", "deviation"),
    compile="hpcrl.ncnes.players:compile_kernels",
    agent="hpcrl.ncnes.agent:load",
    farewell="Try it: python -m hpcrl.ncnes eval {run}",
)
