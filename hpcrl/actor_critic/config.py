"""The actor-critic's settings."""

from typing import Any, Literal, Self

from pydantic import model_validator

from hpcrl.rl import settings as shared
from hpcrl.runtime.settings import Config, RunSettings, Section, setting
from hpcrl.runtime.settings.yaml_text import show

FIRST_GAMES = 32
# In place of PPO's defaults, for methods that take one step on each batch.
ONE_STEP_DEFAULTS = {
    "model.value_trunk": False,
    "actor.rollout": 10,
    "learning.rate": 2e-3,
    "learning.adam_epsilon": 1e-3,
    "learning.max_gradient_norm": None,
    "learning.discount": 0.99,
    "learning.entropy_weight": 0.003,
    "learning.value_weight": 1.0,
}
# In place of PPO's defaults on Atari, where an update costs far more.
ATARI_DEFAULTS = {
    "actor.rollout": 32,
    "learning.epochs": 3,
    "learning.minibatches": 4,
    "learning.rate": 5e-4,
    "learning.discount": 0.99,
    "learning.gae_lambda": 0.9,
    "learning.entropy_weight": 0.03,
}


def _by_method(key: str, default: Any, meaning: str, **limits: Any) -> Any:
    return setting(
        default, f"{meaning} Other methods than ppo have {show(ONE_STEP_DEFAULTS[key])}.", **limits
    )


class EnvSettings(shared.EnvSettings):
    id: str = setting(
        "Strategy-v0",
        "A gymnasium id with discrete actions; my_module:MyEnv-v0 imports your own.",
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
        "auto", "auto, dense, grid, atari, elf_atari, elf_rts, or my_module:MyModel.", fixed=True
    )
    width: int | None = setting(
        None, "Units of the dense layers and the memory; null follows the task.", fixed=True, ge=1, le=2**14
    )
    value_trunk: bool = _by_method(
        "model.value_trunk", True, "dense: the value has layers of its own.", fixed=True
    )
    memory: Literal["none", "gru"] = setting("none", "gru remembers the episode so far.", fixed=True)
    normalise_observations: bool = setting(
        True, "Standardise a built-in network's inputs by all that it has seen.", fixed=True
    )


class ActorSettings(Section):
    games: int | None = setting(
        None,
        "Environments that each actor steps together; null shares actor.total_games out.",
        ge=1,
        le=2**20,
    )
    total_games: int | None = setting(
        None,
        "Environments whose rollouts make a batch, over all ranks; null starts at 32, and grows.",
        ge=1,
        le=2**20,
    )
    rollout: int = _by_method("actor.rollout", 64, "Steps of each environment in a rollout.", ge=1, le=2**20)
    greedy: bool = setting(False, "Take the likeliest action instead of drawing one.")
    epsilon: float = setting(0.0, "The chance of a uniform action instead.", ge=0, le=1)
    refresh: int = setting(1, "Updates between the weights that actors are sent.", ge=1)
    max_lag: int = setting(
        2, "Policy lag: most updates between collecting and using a rollout. ppo has 1.", ge=0, le=1000
    )

    @property
    def first_games(self) -> int:
        """The environments of a new run that has one actor."""
        return self.games or self.total_games or FIRST_GAMES

    @model_validator(mode="after")
    def _lag_allows_refresh(self) -> Self:
        if self.max_lag < self.refresh - 1:
            raise ValueError(f"actor.refresh={self.refresh} needs actor.max_lag={self.refresh - 1} or more")
        return self


class TrainerSettings(Section):
    count: int | None = setting(
        None, "Trainers; null is one a GPU, or else as many as the batch can occupy.", ge=1
    )
    rollouts: int | None = setting(
        None,
        "Rollouts in each trainer's batch; null follows actor.total_games, or is one an actor.",
        ge=1,
        le=2**20,
    )
    combine: Literal["all_reduce", "average"] = setting(
        "all_reduce", "Trainers sum their gradients, or step alone and average their models."
    )
    average_every: int = setting(1, "Updates between averages.", ge=1)


class LearningSettings(Section):
    method: str = setting("ppo", "ppo, vtrace, capped (ELF's loss), or my_module:my_method.")
    rate: float = _by_method("learning.rate", 1e-3, "Adam's step size.", ge=0)
    final_rate_share: float = setting(0.1, "The rate falls linearly to this share of itself.", ge=0, le=1)
    adam_epsilon: float = _by_method("learning.adam_epsilon", 1e-5, "Added to Adam's denominator.", gt=0)
    max_gradient_norm: float | None = _by_method(
        "learning.max_gradient_norm", 0.5, "Gradients are clipped to this norm.", gt=0
    )
    discount: float = _by_method("learning.discount", 0.995, "The discount factor, gamma.", ge=0, le=1)
    entropy_weight: float = _by_method("learning.entropy_weight", 0.01, "Of the entropy bonus.", ge=0)
    value_weight: float = _by_method("learning.value_weight", 0.5, "The weight of the value loss.", ge=0)
    epochs: int = setting(4, "ppo: passes over each batch.", ge=1, le=1000)
    minibatches: int = setting(8, "ppo: optimiser steps in each pass.", ge=1, le=2**16)
    clip: float = setting(0.2, "ppo: how far a probability ratio may move from 1 and still gain.", gt=0)
    gae_lambda: float = setting(0.97, "ppo: 0 is one-step TD, and 1 is Monte Carlo.", ge=0, le=1)
    rho_cap: float = setting(1.0, "vtrace: rho-bar, the cap on the importance ratios of TD errors.", gt=0)
    trace_cap: float = setting(1.0, "vtrace: c-bar, the cap on the importance ratios of traces.", ge=0)
    ratio_cap: float = setting(10.0, "capped: the cap on the importance ratios of advantages.", gt=0)
    normalise_returns: bool = setting(True, "Scale rewards so that returns have a mean size of 1.")
    reward_scale: float = setting(
        1.0, "Rewards are multiplied by this for the loss. Giving it turns normalise_returns off.", gt=0
    )
    clip_rewards: bool | None = setting(None, "Clip rewards to +-1 for the loss; null does so on Atari.")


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

    @property
    def has_built_in_method(self) -> bool:
        return ":" not in self.learning.method

    @model_validator(mode="after")
    def _memory_is_possible(self) -> Self:
        if self.model.memory != "none" and (":" in self.model.name or not self.has_built_in_method):
            raise ValueError("model.memory=gru needs a built-in model.name and learning.method")
        return self


class EvalCommandSettings(EvalSettings, shared.GifSettings):
    pass


class EvalConfig(ActorCriticConfig):
    eval: EvalCommandSettings = EvalCommandSettings()
