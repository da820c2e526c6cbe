"""The on-policy learner's sections of settings."""

import math
from typing import Any, Literal, Self

from pydantic import model_validator

from hpcrl.runtime.settings import Section, setting

FIRST_GAMES = 32
FEWEST_GAMES = 4  # Of an actor. With fewer, its time would go on calls and messages.
EXPLORATION_STEPS, EXPLORATION_SHARE = 50_000, 0.1


def _by_task(default: Any, meaning: str, **limits: Any) -> Any:
    return setting(default, f"{meaning} The default depends on the method and the task.", **limits)


class ActorSettings(Section):
    games: int | None = setting(
        None,
        "Environments that each actor steps together; null divides actor.total_games among the actors.",
        ge=1,
        le=2**20,
    )
    total_games: int | None = setting(
        None,
        "Environments whose rollouts make a batch, over all ranks; null starts at 32 and grows with the run.",
        ge=1,
        le=2**20,
    )
    rollout: int = _by_task(64, "Steps of each environment in a rollout.", ge=1, le=2**30)
    greedy: bool = _by_task(False, "Actors take the likeliest discrete action, in place of sampling one.")
    epsilon: float = _by_task(0.0, "The chance that an actor draws a discrete action uniformly.", ge=0, le=1)
    exploration_steps: int | None = _by_task(
        0,
        "The run's first steps, over which that chance falls linearly from 1 to actor.epsilon; null is "
        f"{EXPLORATION_STEPS:,}, or the first tenth of the budget if that ends sooner.",
        ge=0,
    )
    refresh: int = setting(1, "Actors get new weights every so many updates.", ge=1)
    max_lag: int | None = setting(
        2,
        "Policy lag: the most updates between collecting a rollout and using it. The default is 1 for ppo, "
        "or 0 with only continuous actions, and 2 for other methods. Asynchronous training has null.",
        ge=0,
        le=1000,
    )

    @property
    def first_games(self) -> int:
        """The environments of a new run that has one actor."""
        return self.games or self.total_games or FIRST_GAMES

    def epsilon_after(self, steps: int, progress: float) -> float:
        """Return the chance of a uniform action after so many steps and this fraction of the budget."""
        if self.exploration_steps is None:
            done = max(steps / EXPLORATION_STEPS, progress / EXPLORATION_SHARE)
        else:
            done = steps / self.exploration_steps if self.exploration_steps else 1.0
        return self.epsilon + max(0.0, 1 - done) * (1 - self.epsilon)

    @model_validator(mode="after")
    def _lag_allows_refresh(self) -> Self:
        if self.max_lag is not None and self.max_lag < self.refresh - 1:
            raise ValueError(f"actor.refresh={self.refresh} needs actor.max_lag={self.refresh - 1} or more")
        return self


class TrainerSettings(Section):
    count: int | None = setting(
        None, "Ranks that train; null is one for each GPU, or else as many as the batch can keep busy.", ge=1
    )
    rollouts: int | None = setting(
        None,
        "Rollouts in each trainer's batch; null follows actor.total_games, or with actor.games is one from "
        "each actor.",
        ge=1,
        le=2**20,
    )
    combine: Literal["all_reduce", "average"] = setting(
        "all_reduce",
        "How several trainers work together: all_reduce sums their gradients, and average lets each step "
        "alone and averages their weights.",
    )
    average_every: int = setting(1, "Updates between two averages, with trainer.combine=average.", ge=1)


class LearningSettings(Section):
    method: str = setting(
        "ppo",
        "The learning method: ppo, pqn (Q-learning), vtrace (IMPALA's loss), capped (ELF's loss), or "
        "my_module:my_method. The default is pqn for one screen or board and Discrete actions.",
    )
    rate: float = _by_task(1e-3, "Adam's step size.", ge=0)
    final_rate_share: float = setting(
        0.1, "The step size falls linearly to this share of learning.rate as the budget is spent.", ge=0, le=1
    )
    adam_epsilon: float = _by_task(1e-5, "Added to Adam's denominator.", gt=0)
    max_gradient_norm: float | None = _by_task(0.5, "Gradients are clipped to this norm.", gt=0)
    discount: float = _by_task(0.995, "The discount factor, gamma.", ge=0, le=1)
    entropy_weight: float = _by_task(0.01, "The weight of the entropy bonus, which pqn has not.", ge=0)
    final_entropy_share: float = setting(
        1.0,
        "The entropy bonus falls geometrically to this share of learning.entropy_weight as the budget is "
        "spent. Agents that compete have a lower default.",
        gt=0,
        le=1,
    )
    magnet_weight: float = setting(
        0.0,
        "ppo: the weight of the policy's divergence from a running mean of its own weights, which damps the "
        "cycles of self-play. That mean is then the model that is scored. selfplay.mixed turns it on.",
        ge=0,
    )
    value_weight: float = _by_task(0.5, "The weight of the value loss.", ge=0)
    epochs: int = _by_task(4, "ppo, pqn: passes over each batch.", ge=1, le=10**6)
    minibatches: int = _by_task(8, "ppo, pqn: minibatches in each pass over a batch.", ge=1, le=2**16)
    clip: float = setting(0.2, "ppo: the clip range, epsilon, for the probability ratio.", gt=0)
    gae_lambda: float = _by_task(
        0.97, "ppo, pqn: the returns' lambda, from one-step TD at 0 to Monte Carlo at 1.", ge=0, le=1
    )
    replay_ratio: int = setting(
        2, "pqn: earlier rollouts that join a batch, for each new one.", ge=0, le=1000
    )
    replay_steps: int = setting(
        50_000, "pqn: the latest steps from which those are drawn, over all trainers.", ge=1, le=10**10
    )
    rho_cap: float = setting(1.0, "vtrace: rho-bar, the cap on the importance ratios of TD errors.", gt=0)
    trace_cap: float = setting(1.0, "vtrace: c-bar, the cap on the importance ratios of traces.", ge=0)
    ratio_cap: float = setting(10.0, "capped: the cap on the importance ratios of advantages.", gt=0)
    normalise_returns: bool = setting(
        True, "Scale rewards so that returns have a mean size of 1, or for pqn 10."
    )
    reward_scale: float = setting(
        1.0,
        "A fixed factor for the rewards in the loss. Giving it turns learning.normalise_returns off.",
        gt=0,
    )
    clip_rewards: bool | None = setting(None, "Clip rewards to +-1 for the loss; null does so on Atari.")

    @property
    def has_minibatches(self) -> bool:
        return self.method in ("ppo", "pqn")

    def unused(self) -> list[str]:
        """Return the settings that were changed for pqn, or for the other methods, and so do nothing."""
        names: tuple[str, ...] = (
            ("clip", "entropy_weight") if self.method == "pqn" else ("replay_ratio", "replay_steps")
        )
        names += () if self.method == "ppo" else ("magnet_weight",)
        return [name for name in names if getattr(self, name) != type(self).model_fields[name].default]

    @property
    def has_own_method(self) -> bool:
        return ":" in self.method


def most_trainers(actor: ActorSettings, trainer: TrainerSettings) -> float:
    """Return how many trainers can have a rollout each without making the batch larger."""
    if actor.games or trainer.rollouts:
        return math.inf
    return max(1, actor.first_games // FEWEST_GAMES)
