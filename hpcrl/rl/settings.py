"""Sections of settings that the applications share. Each overrides the defaults that it wants otherwise."""

import contextlib
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, ClassVar

from pydantic import create_model, model_validator

from hpcrl.envs.multi_agent import is_multi_agent
from hpcrl.envs.variant import SOLVER_ID, Variant
from hpcrl.runtime.application import Command
from hpcrl.runtime.settings import Config, Section, setting

LONGEST_LIMIT = 2000  # A longer time limit says little about a task's episodes.
FEWEST_EPISODES = 30  # Of the `eval` command, unless it is given their number.
LOG_MEANING = "Keys of the environment's info whose episode means become the metrics info/KEY: [drag, lift]"
FREE_EVAL_STEPS = 20_000  # Beyond the share, so that a short run is evaluated often.

Prepare = Callable[[Mapping[str, Any], Mapping[str, Any]], Mapping[str, Any]]


def share_setting(by_steps: str) -> Any:
    meaning = f"Most steps spent on evaluation, as a share of training's. Not applied with {by_steps}."
    return setting(0.15, meaning, gt=0)


def masks_setting(*, fixed: bool = False) -> Any:
    return setting(
        True, "Take only actions that the environment's action mask allows, if it gives one.", fixed=fixed
    )


def atari_keywords_setting() -> Any:
    meaning = (
        "Play an Atari id as it is registered, such as v5 with sticky actions. false ignores the id's "
        "keywords, and plays without sticky actions at a frame skip of 4."
    )
    return setting(True, meaning, fixed=True)


def is_within_share(share: float | None, eval_steps: int, training_steps: int) -> bool:
    """Tell whether evaluation may go on. Steps decide, and not time, so that a seed repeats."""
    return share is None or eval_steps <= FREE_EVAL_STEPS + share * training_steps


class SimulatorSettings(Section):
    """The keys of `env` for a simulator that is parallel, writes files, or may fail."""

    takes_several_agents: ClassVar[bool] = False

    ranks: int | None = setting(
        None,
        "Ranks for each copy of the environment, whose constructor then gets their communicator as comm.",
        ge=1,
        le=2**20,
    )
    workdir: bool = setting(False, "Give each environment's constructor a folder of its own, as workdir.")
    max_failures: float = setting(
        0.0,
        "The run ends when the environment's failures exceed 5 plus this share of the episodes; 0 ends it "
        "at the first.",
        ge=0,
        le=1,
    )
    step_seconds: float | None = setting(
        None,
        "A reset or a step that takes longer is a failure. Without env.ranks, the environment then runs in "
        "a child process.",
        gt=0,
        le=1e7,
    )

    @model_validator(mode="before")
    @classmethod
    def _gives_a_solver_ranks(cls, values: Any) -> Any:
        if not isinstance(values, dict) or SOLVER_ID not in [values.get("id"), *(values.get("ids") or ())]:
            return values
        if not issubclass(cls, PaceSettings):
            raise ValueError(f"env.id={SOLVER_ID} is for hpcrl robot and hpcrl actor_critic")
        return values | {"ranks": 1} if values.get("ranks") is None else values

    @model_validator(mode="before")
    @classmethod
    def _has_a_single_agent(cls, values: Any) -> Any:
        if isinstance(values, dict) and not cls.takes_several_agents:
            for name in filter(is_multi_agent, [values.get("id"), *(values.get("ids") or ())]):
                command = f"hpcrl actor_critic {shlex.quote(f'env.id={name}')}"
                raise ValueError(f"{name} has several agents. Train it with: {command}")
        return values

    def _variant(self, atari_keywords: bool, drop: Sequence[str] | None) -> Variant:
        return Variant(atari_keywords, drop, self.ranks, self.workdir, self.max_failures, self.step_seconds)


class TaskSettings(SimulatorSettings):
    """The `env` section of an application that plays no Atari games."""

    id: str = setting(
        "CartPole-v1", "A gymnasium id; my_module:MyEnv-v0 imports your own.", fixed=True, min_length=1
    )
    options: dict[str, Any] = setting(
        {}, "Keyword arguments of the environment, as {g: 9.8} or env.options.g=9.8."
    )
    drop: list[str] | None = setting(
        [],
        "Keys of a dictionary observation to hide from the agent; null hides those that have no fixed size.",
        fixed=True,
    )
    log: list[str] = setting([], f"{LOG_MEANING}.")

    @property
    def variant(self) -> Variant:
        return self._variant(True, self.drop)

    def task_names(self) -> list[str]:
        """Return the id, followed by what differs from the task that is registered under it."""
        from hpcrl.envs.construction import task_name

        return [task_name(self.id, self.variant, self.options, masked=getattr(self, "masks", True))]


class EnvSettings(TaskSettings):
    atari_keywords: bool = atari_keywords_setting()

    @property
    def variant(self) -> Variant:
        return self._variant(self.atari_keywords, self.drop)


class PaceSettings(SimulatorSettings):
    """A base for the `env` section of an application that can train asynchronously."""

    slow: bool | None = setting(
        None,
        "Steps are dear: no environment waits for another, and more is learnt from each step. null times a "
        "few steps, and is true from 10 ms.",
    )

    @property
    def is_asynchronous(self) -> bool:
        return bool(self.ranks or self.slow)


class EvalSettings(Section):
    """What `Evaluator` and `EvalRequests` read."""

    episodes: int = setting(100, "Greedy episodes in an evaluation.", ge=1, le=10**7)
    max_steps: int = setting(
        27_000, "Cut an evaluation's episode after this many steps, and score its return so far.", ge=1
    )
    every_seconds: float | None = setting(5.0, "Seconds between evaluations during training.", gt=0)
    every_steps: int | None = setting(
        None, "Steps between evaluations, in place of eval.every_seconds.", ge=1
    )
    wait: bool = setting(
        True, "With eval.every_steps, training waits for each evaluation, so none is skipped."
    )
    share: float | None = share_setting("eval.every_steps")
    last_seconds: float | None = setting(
        None, "Most seconds for evaluating a finished run's last weights; null is no limit.", ge=0
    )


class GifSettings(Section):
    """A base for the `eval` section of an `eval` command's settings."""

    gif: str | None = setting(None, "Also save a video of one episode, as this .gif file.", min_length=1)


def logged_keys(env: Any, task: str) -> list[str]:
    """Return a task's `env.log`. An application of the user's own may have a section without it."""
    keys = getattr(env, "log", [])
    return keys.get(task, []) if isinstance(keys, dict) else keys


def check_tasks(config: Any) -> None:
    """Refuse a config whose `env.id`, or any of whose `env.tasks`, gymnasium does not know."""
    from hpcrl.envs.construction import find_spec

    for name in getattr(config.env, "tasks", None) or [config.env.id]:
        find_spec(name)


@contextlib.contextmanager
def probing() -> Iterator[None]:
    """Look at an environment for a new run's defaults. If it cannot be made, the roles will say why."""
    with (
        contextlib.suppress(Exception, SystemExit),
        contextlib.redirect_stdout(sys.stderr),
    ):  # `config` prints.
        yield


def default_budget(config: Any, given: Set[str], steps: Callable[[], int | None]) -> dict[str, int | None]:
    """Return a new run's `run.steps`: what suits its task, unless it was given a budget."""
    return {} if "run.steps" in given else {"run.steps": steps()}


def steps_of_episodes(tasks: Iterable[str], episodes: int, *, least: int) -> int:
    """Return the steps of so many episodes of each task at its time limit, and at least `least`."""
    from hpcrl.envs.construction import time_limit

    return max(least, episodes * sum(min(time_limit(name) or 0, LONGEST_LIMIT) for name in tasks))


def as_given(saved: Mapping[str, Any], given: Mapping[str, Any]) -> Mapping[str, Any]:
    return given


@dataclass(frozen=True)
class EvalCommand(Command):
    """The `eval` command that `evaluate_agents` runs, with what one application adds to it.

    prepare: is given a model's nested settings and the user's dotted ones, and returns those to lay over
        the model's. It may raise UsageError.
    load_tasks: for models of several tasks, names what is called with a `SavedModel` and the config, and
        returns the `Agent` of each task to play, by its id.
    report: names what is then called with the config and each task's episodes, and returns the `Evaluation`.
    evaluate_by: is given the config, and may name what scores the model in place of all that. It is called
        with the user's settings, the `SavedModel`, the config and the ranks.
    """

    prepare: Prepare = as_given
    load_tasks: str | None = None
    report: str | None = None
    evaluate_by: Callable[[Any], str | None] = lambda config: None


def eval_command(config: type[Config], own_keys: type[Section] = GifSettings, **hooks: Any) -> EvalCommand:
    """Return a ready `eval` command, for an application whose agent is an `rl.policy.Agent`.

    config: needs an `env` section like `EnvSettings`, and usually has an `eval` section like `EvalSettings`.
    own_keys: what the command adds to the `eval` section. It extends `GifSettings`.
    hooks: see `EvalCommand`.
    """
    if field := config.model_fields.get("eval"):
        section = create_model("EvalCommandSettings", __base__=(type(field.default), own_keys))
        default = section(**dict(field.default))
    else:
        section, default = own_keys, own_keys()
    return EvalCommand(
        "eval",
        ("RUN",),
        f"Play greedy episodes on any number of ranks: eval.episodes, or at least {FEWEST_EPISODES}.",
        "hpcrl.rl.evaluation.commands:evaluate_agents",
        create_model("EvalConfig", __base__=config, eval=(section, default)),
        several_runs=True,
        shared=True,
        overrides=("run.seed", "env.options", "eval.episodes", "eval.simulations", "eval.max_steps"),
        **hooks,
    )
