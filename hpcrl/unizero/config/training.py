"""The sections on collecting experience and learning from it."""

from typing import Literal

from hpcrl.runtime.settings import Section, setting
from hpcrl.unizero.config.by_task import ClipRewards, Discount, EpsilonSteps, LossWeight, ReturnSteps
from hpcrl.unizero.config.env import Count

WIDEST_ALLOCATION = 4.0  # A task's batch stays within this factor of the mean.

Part = Literal["encoders", "actions", "backbone", "embeddings", "heads"]
Score = Literal["rank", "symlog", "min_max", "all_time_min_max", "raw"]


class CollectSettings(Section):
    games: int = setting(32, "Environments of each task, which are searched together.", ge=1, le=2**16)
    steps: int = setting(
        16,
        "Steps of each environment in a round: training alternates between collecting so many and updating.",
        ge=1,
        le=2**20,
    )
    episodes: int | None = setting(
        None, "Episodes of each task to collect between updates, in place of collect.steps.", ge=1
    )
    temperature: float = setting(
        0.25, "The temperature of drawing actions by PUCT's visits, if collect.epsilon_steps is null.", gt=0
    )
    temperature_updates: int | None = setting(
        None,
        "Updates over which the temperature falls from 1 to 0.5 to 0.25, in place of collect.temperature.",
        ge=1,
    )
    epsilon_steps: EpsilonSteps = setting(
        20_000,
        "Steps of a task over which the share of random actions falls from 1 to collect.final_epsilon. "
        "Only episodes whose reward changes, or whose return differs from the one before, count. null takes "
        "no random actions.",
    )
    final_epsilon: float = setting(
        0.02, "The share of random actions after collect.epsilon_steps.", ge=0, le=1
    )
    hold: float = setting(4.0, "The mean number of steps for which a random action is kept.", ge=1)


class ReplaySettings(Section):
    capacity: int = setting(
        100_000, "Observations that the replay buffer keeps for each task.", ge=4, lt=2**31
    )
    priorities: Literal["off", "error", "maximum"] = setting(
        "off",
        "Prioritised replay by value error. With error, a new step's priority is how far the search moved "
        "its value; with maximum, the highest priority so far.",
    )
    priority_exponent: float = setting(
        0.6, "Prioritised replay: the exponent of the priorities (alpha).", ge=0, le=4
    )
    importance_exponent: float = setting(
        0.4, "Prioritised replay: the exponent of the importance weights (beta).", ge=0, le=1
    )
    reanalyze_share: float = setting(
        0.0, "Reanalysis: the share of each batch whose policy targets are searched again.", ge=0, le=1
    )
    sweeps_per_round: float = setting(
        0.0,
        "Reanalysis of the buffer: how often in a round old steps are searched again; 0.5 is every other "
        "round.",
        ge=0,
    )
    sweep_windows: int = setting(
        160, "Reanalysis of the buffer: the windows that are searched again each time.", ge=1
    )
    segment: int = setting(
        50, "Reanalysis of the buffer: the consecutive steps that are searched again together.", ge=1
    )


class LearningSettings(Section):
    batch: int = setting(64, "Sequences of model.window steps from each task in an update.", ge=1, le=2**24)
    updates_per_step: float = setting(
        0.1, "Updates for each step that a task collects, averaged over the tasks.", gt=0, le=1e4
    )
    updates_per_round: int | None = setting(
        None, "Updates after each round of collecting, in place of learning.updates_per_step.", ge=1
    )
    rate: float = setting(2e-3, "AdamW's step size.", ge=0)
    final_rate_share: float = setting(
        1.0, "The step size falls linearly to this share of learning.rate as the budget is spent.", ge=0, le=1
    )
    cosine_updates: int | None = setting(
        None, "Updates over which the learning rate falls to 0 on a cosine.", ge=1
    )
    weight_decay: float = setting(1e-4, "AdamW's weight decay, on matrices only.", ge=0)
    max_gradient_norm: float = setting(5.0, "Gradients are clipped to this norm.", gt=0)
    target_rate: float = setting(0.05, "The step of the target network's Polyak average.", gt=0, le=1)
    discount: Discount = setting(0.99, "The discount factor, gamma, for all tasks or by task.")
    return_steps: ReturnSteps = setting(10, "The n of the value's n-step targets, for all tasks or by task.")
    clip_rewards: ClipRewards = setting(
        None, "Clip rewards to +-1 for the loss, for all tasks or by task. Atari games get true."
    )
    image_shift: int = setting(
        0, "With model.image_encoder=screen, move each batch's images by up to so many pixels.", ge=0, le=16
    )
    normalise_observations: bool = setting(
        True,
        "Standardise vectors by their running mean and deviation, and take the mean from screens.",
        fixed=True,
    )
    normalise_rewards: bool = setting(True, "Scale each task's rewards to a mean size of 1.", fixed=True)
    freeze: list[Part] = setting([], "Parts of the model that keep their first weights.", fixed=True)


class LossSettings(Section):
    latent: float = setting(10.0, "The weight of the loss on the predicted next latent.", ge=0)
    reward: LossWeight = setting(None, "The weight of the reward loss: 1, or 0.3 for continuous actions.")
    value: LossWeight = setting(None, "The weight of the value loss: 0.5, or 0.3 for continuous actions.")
    policy: LossWeight = setting(None, "The weight of the policy loss: 1, or 0.1 for continuous actions.")
    continuation: float = setting(1.0, "The weight of the loss that predicts an episode's end.", ge=0)
    entropy: LossWeight = setting(None, "The policy's entropy bonus: 0.005, or 0.05 for continuous actions.")
    adaptive_entropy_updates: int | None = setting(
        None,
        "Tune each discrete task's entropy bonus towards a target entropy, which falls over so many "
        "updates; null keeps loss.entropy.",
        ge=1,
    )
    label_smoothing: float = setting(
        0.0, "Label smoothing of the reward and value targets, which biases them.", ge=0, lt=1
    )


class TaskSettings(Section):
    batches: dict[str, Count] = setting(
        {}, "A task's own batch size, in place of learning.batch: {Acrobot-v1: 128}."
    )
    allocate: bool = setting(False, "Give more of the batch to the tasks that have ended fewer episodes.")
    weigh_by_return: bool = setting(False, "Weigh each task's loss by its evaluation return.")
    weigh_by_latent_loss: bool = setting(False, "Weigh each task's loss by the rank of its latent loss.")
    score: Score = setting("rank", "How tasks.weigh_by_return turns returns into scores.")
    reverse: bool = setting(
        True, "tasks.weigh_by_return uses the reciprocal of each score, to favour weak tasks."
    )
    softmax: bool = setting(
        False, "With tasks.weigh_by_return, weights are a softmax of the scores, in place of a power."
    )
    first_temperature: float = setting(10.0, "The temperature of tasks.weigh_by_return at the start.", gt=0)
    last_temperature: float = setting(1.0, "The temperature of tasks.weigh_by_return at the end.", gt=0)
    temperature_updates: int = setting(
        10_000, "Updates from tasks.first_temperature to tasks.last_temperature.", ge=1
    )
    temperature_fall: Literal["linear", "geometric"] = setting(
        "linear", "How the temperature of tasks.weigh_by_return falls."
    )
