"""What an application tells the on-policy roles."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hpcrl.envs.batch import EnvBatch
from hpcrl.rl.model import Model
from hpcrl.rl.on_policy.settings import ActorSettings, LearningSettings, TrainerSettings


@dataclass(frozen=True)
class Setup:
    """One run, the same on every rank.

    config: the application's, with `run`, `env` and `eval`.
    model: the checkpoint's, that of run.init_from, or a new one.
    make_envs: returns so many environments to train in.
    actor_role: the application's name for its actors.
    growth_updates: a batch is m times its first size from update m * m times this. None keeps its size.
    minibatch_size: steps in each of PPO's minibatches, in place of `learning.minibatches`. With it come
        Stable-Baselines3's conventions: advantages are standardised within each minibatch, each counts as an
        update of the run, and the normalisation changes only between two batches' rollouts.
    min_variance: if above 0, observations are standardised only once, by the first batch and this bound.
    frames: the frames that an observation stacks on its first axis, if a rollout should hold each once.
    episodic_life: a lost life in an Atari game counts as the end of an episode.
    """

    config: Any
    model: Model
    make_envs: Callable[[int], EnvBatch]
    actor: ActorSettings
    trainer: TrainerSettings
    learning: LearningSettings
    actor_role: str = "actor"
    growth_updates: int | None = None
    minibatch_size: int | None = None
    min_variance: float = 0.0
    frames: int = 1
    episodic_life: bool = False
