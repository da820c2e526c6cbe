"""The actor-critic's settings."""

from typing import Any, Literal, Self

from pydantic import model_validator

from hpcrl.rl import settings as shared
from hpcrl.rl.on_policy.settings import ActorSettings, LearningSettings, TrainerSettings
from hpcrl.runtime.settings import Config, RunSettings, Section, setting


class EnvSettings(shared.PaceSettings, shared.EnvSettings):
    id: str = setting(
        "Strategy-v0",
        "A gymnasium id; my_module:MyEnv-v0 imports your own.",
        fixed=True,
        min_length=1,
    )
    options: dict[str, Any] = setting({}, "Keywords for the environment: {opponent: hit_and_run}.")
    curriculum: float = setting(
        10.0,
        "Strategy game: a script plays up to so many of a training episode's first decisions; the number "
        "shrinks by 1% an episode.",
        ge=0,
        le=100,
    )
    frames: int = setting(
        1, "The number of recent observations that the network sees.", fixed=True, ge=1, le=64
    )
    masks: bool = shared.masks_setting()


class ModelSettings(Section):
    name: str = setting(
        "auto",
        "The network: dense; convolutions, as board, grid, screen, atari, elf_atari or elf_rts; auto, "
        "which goes by the observations; or my_module:MyModel.",
        fixed=True,
    )
    width: int | None = setting(
        None,
        "Units of the dense layers and of the memory; null depends on the observations.",
        fixed=True,
        ge=1,
        le=2**14,
    )
    value_trunk: bool = setting(
        True,
        "Give a dense network's value its own hidden layers. The default is true for ppo, and false for "
        "other methods.",
        fixed=True,
    )
    memory: Literal["none", "gru"] = setting(
        "none", "With gru, the network remembers the episode so far.", fixed=True
    )
    normalise_observations: bool = setting(
        True, "Standardise a built-in network's inputs by their running mean and deviation.", fixed=True
    )


class EvalSettings(shared.EvalSettings):
    episodes: int | None = setting(  # type: ignore[assignment]
        None,
        "Episodes in an evaluation. null is 500 for the strategy game, 30 for Atari or with env.slow, and "
        "otherwise 100. During training it is 10 for Atari, 5 if that is asynchronous, and otherwise 32.",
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

    def asynchronous_conflicts(self, *, with_lag: bool = True) -> list[str]:
        """Return the actor-critic's own settings that asynchronous training could not obey."""
        actor, conflicts = self.actor, []
        if with_lag and actor.max_lag is not None:
            conflicts.append(f"actor.max_lag={actor.max_lag}")
        if self.env.ranks and (actor.games or 1) > 1:
            conflicts.append(f"actor.games={actor.games}")
        return conflicts
