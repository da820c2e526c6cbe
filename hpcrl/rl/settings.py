"""Sections of settings that the applications share. Each overrides the defaults that it wants otherwise."""

from typing import Any

from pydantic import create_model

from hpcrl.runtime.application import Command
from hpcrl.runtime.settings import Config, Section, setting


class EnvSettings(Section):
    id: str = setting(
        "CartPole-v1", "A gymnasium id; my_module:MyEnv-v0 imports your own.", fixed=True, min_length=1
    )
    options: dict[str, Any] = setting({}, "Keywords for the environment: {g: 9.8}.")


class EvalSettings(Section):
    """What `Evaluator` and `EvalRequests` read."""

    episodes: int = setting(100, "Greedy episodes in an evaluation.", ge=1, le=10**7)
    max_steps: int = setting(27_000, "An episode that lasts this long is scored as it stands.", ge=1)
    every_seconds: float | None = setting(5.0, "Time between evaluations during training.", gt=0)
    every_steps: int | None = setting(None, "Steps between evaluations, in place of the time.", ge=1)
    wait: bool = setting(
        True, "With eval.every_steps, training waits for each evaluation, so none is skipped."
    )
    last_seconds: float = setting(120.0, "Most time for evaluating a finished run's last weights.", ge=0)


class GifSettings(Section):
    """A base for the `eval` section of an `eval` command's settings."""

    gif: str | None = setting(None, "Also save a video of one episode, as this .gif file.", min_length=1)


def check_tasks(config: Any) -> None:
    """Refuse a config whose `env.id`, or any of whose `env.tasks`, gymnasium does not know."""
    from hpcrl.envs.construction import find_spec

    for name in getattr(config.env, "tasks", None) or [config.env.id]:
        find_spec(name)


def eval_command(config: type[Config]) -> Command:
    """Return a ready `eval` command, for an application whose agent is an `rl.policy.Agent`.

    Its settings need an `env` section like `EnvSettings`, and an `eval` section like `EvalSettings`.
    """
    section = config.model_fields["eval"].default
    with_gif = create_model("EvalCommandSettings", __base__=(type(section), GifSettings))
    settings = create_model("EvalConfig", __base__=config, eval=(with_gif, with_gif(**dict(section))))
    summary = "Play eval.episodes greedy episodes, over any number of ranks."
    return Command(
        "eval", ("RUN",), summary, "hpcrl.rl.commands:evaluate_agents", settings, several_runs=True
    )
