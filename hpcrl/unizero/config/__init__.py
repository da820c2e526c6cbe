"""UniZero's settings."""

from collections.abc import Iterable
from typing import Self

from pydantic import model_validator

from hpcrl.rl.settings import GifSettings, share_setting
from hpcrl.runtime.settings import Config, RunSettings, Section, setting
from hpcrl.unizero.config.env import EnvSettings
from hpcrl.unizero.config.model import ModelSettings, SearchSettings
from hpcrl.unizero.config.training import (
    WIDEST_ALLOCATION,
    CollectSettings,
    LearningSettings,
    LossSettings,
    ReplaySettings,
    TaskSettings,
)


class EvalSettings(Section):
    episodes: int = setting(
        10,
        "Episodes of each task in an evaluation. The eval command plays at least 30 by default.",
        ge=1,
        le=10**7,
    )
    simulations: int | None = setting(
        None,
        "Simulations for each step of an evaluation, by default search.simulations; 0 is no search.",
        ge=0,
        le=2**20,
    )
    max_steps: int = setting(
        27_000, "Cut an evaluation's episode after this many steps, and score its return so far.", ge=1
    )
    every_updates: int = setting(1000, "Updates between evaluations.", ge=1)
    every_seconds: float | None = setting(
        None, "Seconds between evaluations, in place of eval.every_updates.", gt=0
    )
    every_steps: int | None = setting(
        None, "Steps between evaluations, in place of eval.every_updates or eval.every_seconds.", ge=1
    )
    share: float | None = share_setting("eval.every_steps")
    seconds: float = setting(12_000.0, "Seconds after which an evaluation during training is given up.", gt=0)
    baselines: dict[str, tuple[float, float]] = setting(
        {}, "A task's returns that count as normalised scores of 0 and 1: {MyEnv-v0: [0, 100]}."
    )


class UniZeroConfig(Config):
    run: RunSettings = RunSettings(dir="runs/unizero", steps=200_000)
    env: EnvSettings = EnvSettings()
    model: ModelSettings = ModelSettings()
    search: SearchSettings = SearchSettings()
    collect: CollectSettings = CollectSettings()
    replay: ReplaySettings = ReplaySettings()
    learning: LearningSettings = LearningSettings()
    loss: LossSettings = LossSettings()
    tasks: TaskSettings = TaskSettings()
    eval: EvalSettings = EvalSettings()

    @property
    def batches(self) -> list[int]:
        """Each task's batch, before any allocation."""
        return [self.tasks.batches.get(name, self.learning.batch) for name in self.env.tasks]

    @property
    def largest_batch(self) -> int:
        mean = sum(self.batches) / len(self.batches)
        return int(mean * WIDEST_ALLOCATION) + 1 if self.tasks.allocate else max(self.batches)

    @property
    def eval_simulations(self) -> int:
        assert self.eval.simulations is not None  # A run's start has resolved it.
        return self.eval.simulations

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        by_task: dict[str, Iterable[str]] = {
            "env.options": [name for name in self.env.options if not name.isidentifier()],
            "env.action_repeat": self.env.action_repeat,
            "env.drop": self.env.drop if isinstance(self.env.drop, dict) else (),
            "env.log": self.env.log if isinstance(self.env.log, dict) else (),
            "tasks.batches": self.tasks.batches,
            "eval.baselines": self.eval.baselines,
        }
        for key, entries in by_task.items():
            for name in set(entries) - set(self.env.tasks):
                raise ValueError(f"{key} names {name}, which is not one of {', '.join(self.env.tasks)}")
        values = {f"loss.{name}": value for name, value in self.loss}
        values |= {f"learning.{name}": value for name, value in self.learning}
        values["collect.epsilon_steps"] = self.collect.epsilon_steps
        for key, value in values.items():
            if isinstance(value, dict) and value.keys() != set(self.env.tasks):
                raise ValueError(f"{key} needs one value, or one for each of {', '.join(self.env.tasks)}")
        # Up to half of the observations end an episode, and one more for each environment awaits its step.
        if self.replay.capacity <= (least := 2 * (self.largest_batch + self.collect.games + 1)):
            raise ValueError(f"replay.capacity must be over {least} to hold a batch of {self.largest_batch}")
        return self


class EvalCommandSettings(GifSettings):
    task: str | None = setting(None, "The one task to play; null plays all.")


class ExportSettings(Section):
    task: str | None = setting(None, "The task whose network is written; null is the first.")


class ExportConfig(UniZeroConfig):
    export: ExportSettings = ExportSettings()
