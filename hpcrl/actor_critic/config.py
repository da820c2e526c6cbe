"""The actor-critic's settings."""

from typing import Any, Literal, Self

from pydantic import model_validator

from hpcrl.rl import settings as shared
from hpcrl.rl.on_policy.settings import ActorSettings, LearningSettings, TrainerSettings
from hpcrl.runtime.settings import Config, RunSettings, Section, setting


class EnvSettings(shared.EnvSettings):
    id: str = setting(
        "Strategy-v0",
        "A gymnasium id; my_module:MyEnv-v0 imports your own.",
        fixed=True,
        min_length=1,
    )
    options: dict[str, Any] = setting({}, "Keywords for the environment: {opponent: hit_and_run}.")
    curriculum: float = setting(
        10.0, "Strategy game, in training: most decisions that a script plays first. It decays.", ge=0, le=100
    )
    frames: int = setting(1, "Observations stacked for the network.", fixed=True, ge=1, le=64)
    masks: bool = shared.masks_setting()


class ModelSettings(Section):
    name: str = setting(
        "auto",
        "The network: dense; convolutions, as grid, atari, elf_atari or elf_rts; auto, which goes by the "
        "observations; or my_module:MyModel.",
        fixed=True,
    )
    width: int | None = setting(
        None, "Units of the dense layers and the memory; null follows the task.", fixed=True, ge=1, le=2**14
    )
    value_trunk: bool = setting(
        True,
        "A dense network's value has hidden layers of its own. Only ppo has this by default.",
        fixed=True,
    )
    memory: Literal["none", "gru"] = setting(
        "none", "With gru, the network remembers the episode so far.", fixed=True
    )
    normalise_observations: bool = setting(
        True, "Standardise a built-in network's inputs by all that it has seen.", fixed=True
    )


class EvalSettings(shared.EvalSettings):
    episodes: int | None = setting(  # type: ignore[assignment]
        None,
        "Greedy episodes; null is 500 of the strategy game, 30 of Atari (10 in training), else 100 (32).",
        ge=1,
        le=10**7,
    )


class ActorCriticConfig(Config):
    run: RunSettings = RunSettings(dir="runs/actor_critic", steps=5_000_000)
    env: EnvSettings = EnvSettings()
    model: ModelSettings = ModelSettings()
    actor: ActorSettings = ActorSettings()
    trainer: TrainerSettings = TrainerSettings()
    learning: LearningSettings = LearningSettings()
    eval: EvalSettings = EvalSettings()

    @model_validator(mode="after")
    def _memory_is_possible(self) -> Self:
        if self.model.memory != "none" and (":" in self.model.name or self.learning.has_own_method):
            raise ValueError("model.memory=gru needs a built-in model.name and learning.method")
        return self
