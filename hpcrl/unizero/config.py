"""UniZero's settings."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from hpcrl.envs.variant import Variant
from hpcrl.rl.settings import GifSettings, atari_keywords_setting, masks_setting, share_setting
from hpcrl.runtime.settings import Config, RunSettings, Section, setting

DEFAULT_TASKS = ["CartPole-v1", "Acrobot-v1"]
GROUP = 8  # SimNorm's.
WIDEST_ALLOCATION = 4.0  # A task's batch stays within this factor of the mean.
# What a null in the `loss` section is for a task. Stored runs depend on these values.
DISCRETE_WEIGHTS = {"reward": 1.0, "value": 0.5, "policy": 1.0, "entropy": 0.005}
CONTINUOUS_WEIGHTS = {"reward": 0.1, "value": 0.1, "policy": 0.1, "entropy": 0.05}

Count = Annotated[int, Field(ge=1, le=2**24)]
Part = Literal["encoders", "actions", "backbone", "embeddings", "heads"]
Score = Literal["rank", "symlog", "min_max", "all_time_min_max", "raw"]


class EnvSettings(Section):
    ids: list[Annotated[str, Field(min_length=1)]] = setting(
        DEFAULT_TASKS,
        "The tasks, as gymnasium ids; my_module:MyEnv-v0 imports your own.",
        fixed=True,
        min_length=1,
    )
    id: str | None = setting(None, "A single task, in place of env.ids.", fixed=True, min_length=1)
    options: dict[str, Any] = setting(
        {}, "Keywords for all tasks, {g: 9.8}, or one: {Pendulum-v1: {g: 9.8}}."
    )
    action_repeat: dict[str, Count] = setting({}, "How often a task repeats each action: {Pendulum-v1: 2}.")
    masks: bool = masks_setting(fixed=True)
    drop: list[str] | dict[str, list[str]] | None = setting(
        [],
        "Unseen parts of observations: [log], or {MyEnv-v0: [log]}. null is all of no fixed size.",
        fixed=True,
    )
    atari_keywords: bool = atari_keywords_setting()

    @property
    def tasks(self) -> list[str]:
        return [self.id] if self.id else self.ids

    def options_of(self, task: str) -> dict[str, Any]:
        """Return the keywords for a task's environment. Its own win over those for all."""
        common = {name: value for name, value in self.options.items() if name not in self.tasks}
        return common | self.options.get(task, {})

    def variant_of(self, task: str) -> Variant:
        drop = self.drop.get(task, []) if isinstance(self.drop, dict) else self.drop
        return Variant(self.atari_keywords, drop)

    def task_names(self) -> list[str]:
        """Return each id, followed by what differs from the task that is registered under it."""
        from hpcrl.unizero.tasks import task_name

        return [task_name(self, task) for task in self.tasks]

    @model_validator(mode="after")
    def _names_each_task_once(self) -> Self:
        if self.id and self.ids != DEFAULT_TASKS:
            raise ValueError(f"env.id and env.ids are both set. For one task, write env.ids={self.id}")
        if twice := [name for name in self.ids if self.ids.count(name) > 1]:
            raise ValueError(f"env.ids names {twice[0]} twice. Keep one")
        for name in self.tasks:
            if not isinstance(self.options.get(name, {}), dict):
                raise ValueError(f"env.options must give {name} keywords, as in {{{name}: {{key: value}}}}")
        return self


class ModelSettings(Section):
    width: int = setting(
        32,
        "Channels of a token. Tasks with more inputs get 64 or 128.",
        fixed=True,
        ge=GROUP,
        le=2**16,
        multiple_of=GROUP,
    )
    layers: int = setting(2, "Layers of the transformer.", fixed=True, ge=1, le=1024)
    heads: int = setting(2, "Attention heads.", fixed=True, ge=1)
    window: int = setting(2, "H: steps in a training window.", fixed=True, ge=1, le=1024)
    context: int = setting(2, "C: observations that acting and the search see. At most H.", ge=1)
    positions: Literal["learned", "rotary"] = setting("learned", "How tokens know their place.", fixed=True)
    dropout: float = setting(0.0, "Dropout in the transformer.", ge=0, le=0.9)
    experts: int = setting(
        0, "Experts in each feed-forward layer; 0 is a plain one.", fixed=True, ge=0, le=256
    )
    task_embedding: Literal["none", "add", "channels", "tokens"] = setting(
        "none",
        "A vector for each task: added to latents, in channels of its own, or as 4 tokens.",
        fixed=True,
    )
    task_channels: int = setting(96, "channels: how many it fills.", fixed=True, ge=GROUP, multiple_of=GROUP)
    shared_heads: bool = setting(False, "One set of heads for all tasks.", fixed=True)
    predict_change: bool = setting(True, "The latent head predicts what to add to the latent.", fixed=True)
    egocentric_radius: int = setting(
        0, "Boards are also seen this far around each lone thing on them; 0 is not.", fixed=True, ge=0, le=64
    )
    image_encoder: Literal["cnn", "vit", "keypoints"] = setting(
        "cnn", "A residual CNN, a vision transformer, or keypoints on a still background.", fixed=True
    )
    keypoints: int = setting(32, "keypoints: how many.", fixed=True, ge=1, le=4096)
    image_channels: int = setting(64, "cnn: its channels.", fixed=True, ge=2, le=4096)
    image_layers: int = setting(6, "vit: its layers.", fixed=True, ge=1, le=1024)
    bins: int = setting(101, "Bins for rewards and values.", fixed=True, ge=2, le=2**16)
    bin_limit: float = setting(50.0, "The outermost bin, after squashing: 50 is +-2364.", fixed=True, gt=0)

    @property
    def latent_width(self) -> int:
        return self.width - self.task_channels if self.task_embedding == "channels" else self.width

    def has_deep_encoder(self, is_image: bool) -> bool:
        """Tell whether a task has a deep image encoder, which serves all with images of that shape."""
        return is_image and self.image_encoder != "keypoints"

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.context > self.window:
            raise ValueError(f"model.context={self.context} needs model.window={self.context} or more")
        if self.width % (2 * self.heads):
            raise ValueError(f"model.width={self.width} must be a multiple of twice model.heads={self.heads}")
        if self.latent_width <= 0:
            raise ValueError(
                f"model.task_channels={self.task_channels} must be below model.width={self.width}"
            )
        return self


class SearchSettings(Section):
    method: Literal["auto", "puct", "gumbel"] = setting(
        "auto", "auto is puct for discrete tasks with two simulations or more for each action, else gumbel."
    )
    simulations: int = setting(8, "Simulations for each step.", ge=1, le=2**20)
    samples: int = setting(8, "K: continuous actions drawn at each node.", fixed=True, ge=2, le=4096)
    considered: int = setting(16, "gumbel: most actions that the root tries.", ge=1, le=4096)
    value_scale: float = setting(0.1, "gumbel: the weight of normalised values against logits.", gt=0)
    dirichlet_alpha: float = setting(0.3, "puct: the concentration of the root's noise.", gt=0)
    dirichlet_weight: float = setting(0.25, "puct: the noise's share of the root's priors.", ge=0, le=1)

    def uses_gumbel(self, choices: int) -> bool:
        """Tell whether a task with so many discrete actions, or 0 for continuous ones, uses Gumbel search."""
        if self.method == "auto":
            return choices == 0 or self.simulations < 2 * choices
        return self.method == "gumbel"


class CollectSettings(Section):
    games: int = setting(32, "Environments of each task, which are searched together.", ge=1, le=2**16)
    steps: int = setting(16, "Steps of each environment in a round.", ge=1, le=2**20)
    episodes: int | None = setting(None, "A round lasts until this many episodes end, instead.", ge=1)
    temperature: float = setting(0.25, "puct: actions are drawn by visits to the power of 1/this.", gt=0)
    temperature_updates: int | None = setting(
        None, "puct: instead 1, then 0.5 from half of these updates, and 0.25 from three quarters.", ge=1
    )
    epsilon_steps: int | None = setting(
        20_000, "Steps of a task over which the share of random actions falls from 1; null has none.", ge=1
    )
    final_epsilon: float = setting(0.02, "Where that share ends.", ge=0, le=1)
    hold: float = setting(4.0, "The mean number of steps for which a random action is kept.", ge=1)


class ReplaySettings(Section):
    capacity: int = setting(100_000, "Observations kept for each task.", ge=4, lt=2**31)
    priorities: Literal["off", "error", "maximum"] = setting(
        "off", "Draw windows by their value error. New steps start at the search's error, or the maximum."
    )
    priority_exponent: float = setting(0.6, "Windows are drawn by priority to this power.", ge=0, le=4)
    importance_exponent: float = setting(0.4, "How far their losses make up for that.", ge=0, le=1)
    reanalyze_share: float = setting(0.0, "The share of each batch that is searched again.", ge=0, le=1)
    sweeps_per_round: float = setting(0.0, "Sweeps that search old segments again; may be a fraction.", ge=0)
    sweep_windows: int = setting(160, "Windows in a sweep.", ge=1)
    segment: int = setting(50, "Consecutive steps that a sweep refreshes together.", ge=1)


class LearningSettings(Section):
    batch: int = setting(64, "Windows of each task in an update.", ge=1, le=2**24)
    updates_per_step: float = setting(0.1, "Updates for each new step of the mean task.", gt=0, le=1e4)
    updates_per_round: int | None = setting(None, "A fixed number of updates in a round, instead.", ge=1)
    rate: float = setting(2e-3, "AdamW's step size.", ge=0)
    final_rate_share: float = setting(1.0, "The rate falls linearly to this share of itself.", ge=0, le=1)
    cosine_updates: int | None = setting(None, "The rate falls to 0 on a cosine over these updates.", ge=1)
    weight_decay: float = setting(1e-4, "AdamW's decay, on matrices only.", ge=0)
    max_gradient_norm: float = setting(5.0, "Longer gradients are scaled down to this.", gt=0)
    target_rate: float = setting(0.05, "The step of the target network's Polyak average.", gt=0, le=1)
    discount: float = setting(0.99, "The discount factor, gamma.", ge=0, le=1)
    return_steps: int = setting(10, "Rewards in a value target, before it bootstraps.", ge=1, le=1024)
    clip_rewards: bool | None = setting(None, "Clip rewards to +-1 for the loss; null does so on Atari.")
    normalise_observations: bool = setting(
        True, "Standardise vectors by all that training has seen.", fixed=True
    )
    normalise_rewards: bool = setting(True, "Scale each task's rewards to a mean size of 1.", fixed=True)
    freeze: list[Part] = setting([], "Parts that keep their first weights.", fixed=True)


class LossSettings(Section):
    latent: float = setting(10.0, "The weight of the next latent's squared error.", ge=0)
    skip_gradient: bool = setting(
        False,
        "That error also moves the latent that model.predict_change adds. Latents may collapse.",
    )
    reward: float | None = setting(None, "null is 1, or 0.1 for continuous actions.", ge=0)
    value: float | None = setting(None, "null is 0.5, or 0.1 for continuous actions.", ge=0)
    policy: float | None = setting(None, "null is 1, or 0.1 for continuous actions.", ge=0)
    continuation: float = setting(1.0, "The weight of the termination head's loss.", ge=0)
    entropy: float | None = setting(None, "The bonus; null is 0.005, or 0.05 for continuous actions.", ge=0)
    adaptive_entropy_updates: int | None = setting(
        None, "Discrete tasks tune their bonus instead, to a target that falls over these updates.", ge=1
    )
    label_smoothing: float = setting(0.0, "Of reward and value targets. It biases them.", ge=0, lt=1)


class TaskSettings(Section):
    batches: dict[str, Count] = setting({}, "learning.batch for single tasks: {Acrobot-v1: 128}.")
    allocate: bool = setting(False, "Give more of the batch to the tasks that have ended fewer episodes.")
    weigh_by_return: bool = setting(False, "Weigh each task's loss by its evaluation return.")
    weigh_by_latent_loss: bool = setting(False, "Weigh it by the rank of its latent loss.")
    score: Score = setting("rank", "What returns are turned into first.")
    reverse: bool = setting(True, "Take the reciprocal of that score.")
    softmax: bool = setting(False, "Weigh by a softmax of the scores instead of a power.")
    first_temperature: float = setting(10.0, "The temperature of the weights by return at the start.", gt=0)
    last_temperature: float = setting(1.0, "And at the end.", gt=0)
    temperature_updates: int = setting(10_000, "Updates between the two.", ge=1)
    temperature_fall: Literal["linear", "geometric"] = setting("linear", "How it goes from one to the other.")


class EvalSettings(Section):
    episodes: int = setting(
        10, "Episodes of each task. The eval command plays at least 30 unless it is told.", ge=1, le=10**7
    )
    simulations: int | None = setting(
        None, "null is search.simulations, and 0 is the policy head alone.", ge=0, le=2**20
    )
    max_steps: int = setting(27_000, "An episode that lasts this long is scored as it stands.", ge=1)
    every_updates: int = setting(1000, "Updates between evaluations.", ge=1)
    every_seconds: float | None = setting(None, "Time between evaluations, in place of the updates.", gt=0)
    every_steps: int | None = setting(None, "Steps between evaluations, in place of both others.", ge=1)
    share: float | None = share_setting("eval.every_steps")
    seconds: float = setting(12_000.0, "An evaluation that takes longer is given up.", gt=0)
    baselines: dict[str, tuple[float, float]] = setting(
        {}, "The returns that score 0 and 1, random and human: {MyEnv-v0: [0, 100]}."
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
        return self.search.simulations if self.eval.simulations is None else self.eval.simulations

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        by_task: dict[str, Iterable[str]] = {
            "env.options": [name for name in self.env.options if not name.isidentifier()],
            "env.action_repeat": self.env.action_repeat,
            "env.drop": self.env.drop if isinstance(self.env.drop, dict) else (),
            "tasks.batches": self.tasks.batches,
            "eval.baselines": self.eval.baselines,
        }
        for key, entries in by_task.items():
            for name in set(entries) - set(self.env.tasks):
                raise ValueError(f"{key} names {name}, which is not one of {', '.join(self.env.tasks)}")
        # Up to half of the observations end an episode, and one more for each environment awaits its step.
        if self.replay.capacity <= (least := 2 * (self.largest_batch + self.collect.games + 1)):
            raise ValueError(f"replay.capacity must be over {least} to hold a batch of {self.largest_batch}")
        return self


class EvalCommandSettings(EvalSettings, GifSettings):
    task: str | None = setting(None, "Play only this task.")


class EvalConfig(UniZeroConfig):
    eval: EvalCommandSettings = EvalCommandSettings()


class ExportSettings(Section):
    task: str | None = setting(None, "The task whose network is written; null is the first.")


class ExportConfig(UniZeroConfig):
    export: ExportSettings = ExportSettings()
