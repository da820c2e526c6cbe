"""NCNES as the runtime sees it: its roles, their ranks, and its commands."""

from collections.abc import Sequence, Set
from pathlib import Path
from typing import Any

from hpcrl.ncnes.config import FEW_INPUTS, EvalSettings, NcnesConfig, PolicySettings
from hpcrl.rl.settings import check_tasks, default_budget, eval_command, probing, steps_of_episodes
from hpcrl.runtime.application import Application, Command, RoleKind
from hpcrl.runtime.settings.reading import read_file

PRESETS = Path(__file__).with_name("presets")


def plan(config: NcnesConfig, ranks: Sequence[object]) -> dict[str, Sequence[int]]:
    """Put an evaluator on every rank, so that rank 0 holds all that a checkpoint needs."""
    return {"coordinator": [0], "evaluator": range(len(ranks))}


def preset(config: NcnesConfig) -> Path | None:
    from hpcrl.envs.construction import is_known_atari

    return PRESETS / "atari.yaml" if is_known_atari(config.env.id) else None


def defaults(config: NcnesConfig, given: Set[str]) -> dict[str, Any]:
    """Return the budget and the policy that suit the task."""
    values: dict[str, Any] = default_budget(
        config, given, lambda: steps_of_episodes([config.env.id], 2000, least=1_000_000)
    )
    if config.env.max_failures:  # A start that fails would otherwise do so for every sample.
        values["evolution.same_starts"] = False
    if path := preset(config):
        values |= read_file(NcnesConfig, path)
        if config.run.init_from:  # The network is that model's.
            values = {key: value for key, value in values.items() if not key.startswith("policy.")}
    elif "policy.hidden" not in given:
        with probing():
            if _inputs(config) > FEW_INPUTS:
                values["policy.hidden"] = []
    return values


def _inputs(config: NcnesConfig) -> int:
    from hpcrl.envs.closing import closing
    from hpcrl.envs.spaces import Spaces
    from hpcrl.ncnes.episodes import make_env

    with closing(make_env(config.env)) as env:
        return Spaces.of(env).input_shape[0]


APP = Application(
    name="ncnes",
    summary="Evolution strategies (NCNES, separable NES), for any gymnasium environment and for Atari.",
    config=NcnesConfig,
    roles=(
        RoleKind("coordinator", "hpcrl.ncnes.roles.coordinator:Coordinator"),
        RoleKind("evaluator", "hpcrl.ncnes.roles.evaluator:Evaluator", collective=True),
    ),
    plan=plan,
    check=check_tasks,
    defaults=defaults,
    preset=preset,
    around="hpcrl.envs.simulators.division:run_with_copies",
    inherited=tuple(f"policy.{name}" for name in PolicySettings.model_fields),
    commands=(
        eval_command(NcnesConfig, EvalSettings),
        Command("export", ("RUN", "OUT.onnx"), "Write the best model as ONNX.", "hpcrl.ncnes.export:export"),
    ),
    shown={
        "fitness_mean": "fitness",
        "mean_score": "mean policy",
        "best_score": "best",
        "deviation": "deviation",
    },
    curves=("eval/score", "episode_return", "best_score", "deviation"),
    compile="hpcrl.ncnes.episodes:compile_kernels",
    agent="hpcrl.ncnes.agent:load",
    farewell="Try it: hpcrl ncnes eval {run}",
    keeps_messages=False,  # The coordinator asks again for what it still needs.
)
