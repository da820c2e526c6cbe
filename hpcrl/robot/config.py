"""The robot application's settings, and the defaults that depend on the task."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from hpcrl.rl import settings as shared
from hpcrl.runtime.settings import Config, RunSettings, Section, setting

# For tasks with goals that hindsight can replace, for the others, and for those under the reference recipe,
# which is Stable-Baselines3's. Runs from before 0.2.0 hold nulls, and so depend on these values.
TASK_DEFAULTS: dict[str, tuple[Any, Any, Any]] = {
    "observation.standardise": (True, True, False),
    "sac.hindsight": (True, False, False),
    "sac.hidden": ([64, 64], [128, 128], [256, 256]),
    "sac.residual_width": (0, 64, 0),
    "sac.rate": (1e-3, 1e-3, 3e-4),
    "sac.discount": (0.95, 0.99, 0.99),
    "sac.alpha": (0.2, 0.1, 1.0),
    "sac.tau": (0.005, 0.01, 0.005),
    "sac.policy_every": (1, 2, 1),
    "sac.final_updates_per_step": (1.0, 0.25, 1.0),
    "eval.every_steps": (1000, 10_000, 10_000),
    "eval.selection_episodes": (20, 5, 5),
}
MANY_INPUTS = 64  # With more, the recommended recipe's networks are twice as wide.

Width = Annotated[int, Field(ge=1, le=2**14)]


def _by_task(section: str, name: str, meaning: str, **limits: Any) -> Any:
    goal, other, reference = (str(value).lower() for value in TASK_DEFAULTS[f"{section}.{name}"])
    in_reference = "" if other == reference else f", or {reference} in the reference recipe"
    return setting(None, f"{meaning} null is {goal} for goal tasks, else {other}{in_reference}.", **limits)


class EnvSettings(shared.TaskSettings):
    id: str = setting(
        "PandaReach-v3",
        "A gymnasium id with continuous actions; my_module:MyEnv-v0 imports your own.",
        fixed=True,
        min_length=1,
    )
    max_steps: int | None = setting(None, "An episode's time limit; null is the task's own.", ge=1, lt=2**31)


class ObservationSettings(Section):
    measurable: bool = setting(True, "Panda: the hand's position, velocity and finger gap.", fixed=True)
    immeasurable: bool = setting(True, "Panda: the objects' states and the goal.", fixed=True)
    keypoints: bool = setting(False, "Panda: where bodies and links are in the camera's image.", fixed=True)
    feature_points: bool = setting(False, "Panda: what an autoencoder finds in that image.", fixed=True)
    autoencoder: str | None = setting(
        None, "Its run directory or .h5 file. A resume uses the copy in the checkpoint."
    )
    frames: int = setting(1, "Observations stacked for the policy.", fixed=True, ge=1, le=64)
    standardise: bool | None = _by_task(
        "observation",
        "standardise",
        "Shift and scale the inputs by their statistics.",
    )

    @model_validator(mode="after")
    def _shows_something(self) -> Self:
        if not (self.measurable or self.immeasurable or self.uses_camera):
            raise ValueError("every part of the observation is off. Set observation.measurable=true")
        if self.autoencoder and not self.feature_points:
            raise ValueError("observation.autoencoder is only used with observation.feature_points=true")
        return self

    @property
    def uses_camera(self) -> bool:
        return self.keypoints or self.feature_points

    @property
    def is_state(self) -> bool:
        """Whether the goal is seen as plain numbers, and in no other way."""
        return self.immeasurable and not self.uses_camera


class KeypointSettings(Section):
    bodies: list[str] | None = setting(None, "null is the task's objects, then its targets.", fixed=True)
    links: list[Annotated[int, Field(ge=0, le=11)]] = setting(
        [4, 5, 11], "Links of the arm; 11 is the grasp point.", fixed=True
    )


class CameraSettings(Section):
    width: int = setting(256, "Of the image, in pixels.", fixed=True, ge=8, le=2048)
    height: int = setting(256, "Of the image, in pixels. It spans 60 degrees.", fixed=True, ge=8, le=2048)
    antialias: int = setting(2, "Rendered pixels along the side of each pixel.", fixed=True, ge=1, le=4)
    target: list[float] = setting(
        [0.0, -0.1, 0.0], "The point that it looks at.", fixed=True, min_length=3, max_length=3
    )
    distance: float = setting(0.7, "From that point, in metres.", fixed=True, gt=0.1, le=50)
    yaw: float = setting(45.0, "Degrees about the vertical.", fixed=True)
    pitch: float = setting(-35.0, "Degrees above the horizontal.", fixed=True, ge=-90, le=90)
    marker: Literal["task", "plate", "ball"] = setting(
        "task",
        "The target's looks: the task's own, a blue plate on the table, or a blue ball that shows what "
        "counts as success.",
        fixed=True,
    )
    meshes: Literal["fine", "coarse"] = setting(
        "fine", "coarse draws the arm's collision shapes, which is several times faster.", fixed=True
    )


class AlgorithmSettings(Section):
    name: Literal["sac", "ppo"] = setting("sac", "The learning method.", fixed=True)
    recipe: Literal["recommended", "reference"] = setting(
        "recommended",
        "reference has the papers' defaults, scales no rewards, and standardises inputs only once.",
        fixed=True,
    )


class SacSettings(Section):
    hindsight: bool | None = _by_task("sac", "hindsight", "Relabel goals with ones achieved later.")
    relabelled: int = setting(4, "Relabelled goals in a batch for each real one.", ge=1, le=1000)
    hidden: list[Width] | None = _by_task(
        "sac", "hidden", "Layers of the policy and of plain critics.", fixed=True, min_length=1, max_length=16
    )
    residual_width: int | None = _by_task(
        "sac",
        "residual_width",
        "Of residual critics. 0, or giving sac.hidden alone, has plain ones.",
        fixed=True,
        ge=0,
        le=2**13,
    )
    rate: float | None = _by_task("sac", "rate", "Adam's step size.", ge=0)
    discount: float | None = _by_task("sac", "discount", "The discount factor, gamma.", ge=0, le=1)
    alpha: float | None = _by_task("sac", "alpha", "The entropy coefficient at the start.", gt=0)
    target_entropy: float | None = setting(None, "What alpha steers to; null is minus the action's size.")
    tau: float | None = _by_task("sac", "tau", "The step of the target critics' Polyak average.", gt=0, le=1)
    policy_every: int | None = _by_task("sac", "policy_every", "Updates for each step of the policy.", ge=1)
    batch: int = setting(256, "Transitions in an update.", ge=1, le=2**20)
    buffer: int = setting(1_000_000, "Transitions kept for replay.", ge=1, le=2**40)
    warm_up: int = setting(
        500, "Steps with uniform actions before the first update. Long episodes get more.", ge=0
    )
    updates_per_step: float = setting(1.0, "After the warm-up. Collectors wait for them.", gt=0, le=1000)
    final_updates_per_step: float | None = _by_task(
        "sac",
        "final_updates_per_step",
        "That falls to this as the replay fills, unless it is given alone.",
        gt=0,
        le=1000,
    )


class PpoSettings(Section):
    hidden: list[Width] = setting(
        [64, 64], "Layers of the policy and of the value network.", fixed=True, min_length=1, max_length=16
    )
    steps: int | None = setting(
        None,
        "Steps between rounds of updates, over all environments; null starts at 2,048, and grows.",
        ge=1,
        le=2**30,
    )
    rollout: int | None = setting(None, "Steps of each environment in a round, instead.", ge=1, le=2**30)
    batch: int = setting(64, "Steps in an update.", ge=1, le=2**20)
    epochs: int = setting(10, "Passes over each rollout.", ge=1)
    rate: float = setting(3e-4, "Adam's step size.", ge=0)
    discount: float = setting(0.99, "The discount factor, gamma.", ge=0, le=1)
    gae_lambda: float = setting(0.95, "0 is one-step TD, and 1 is Monte Carlo.", ge=0, le=1)
    clip: float = setting(0.2, "How far a probability ratio may move from 1 and still gain.", gt=0)
    value_weight: float = setting(0.5, "The weight of the value loss.", ge=0)
    entropy_weight: float = setting(0.0, "The weight of the entropy bonus.", ge=0)
    max_gradient_norm: float = setting(0.5, "Longer gradients are scaled down to this.", gt=0)


class LearningSettings(Section):
    rate: float | None = setting(
        None, "Sets both sac.rate and ppo.rate.", sets=("sac.rate", "ppo.rate"), ge=0
    )


class CollectorSettings(Section):
    envs: int = setting(1, "Environments of each collector.", ge=1, le=1024)
    steps: int = setting(10, "Steps of each environment in a message to the trainer.", ge=1, le=10_000)


class EvalSettings(shared.EvalSettings):
    episodes: int = setting(100, "Episodes of the eval command.", ge=1, le=10**7)
    max_steps: int = setting(10_000, "An episode that lasts this long is scored as it stands.", ge=1)
    every_steps: int | None = _by_task("eval", "every_steps", "Steps between evaluations.", ge=1)
    every_seconds: float | None = setting(
        None, "Time between evaluations, if eval.every_steps is null.", gt=0
    )
    wait: bool = setting(False, "Training waits for each evaluation by steps, so that none is skipped.")
    selection_episodes: int | None = _by_task(
        "eval", "selection_episodes", "The evaluator's episodes, which choose best.h5.", ge=1, le=10**7
    )


class DatasetSettings(Section):
    sequences: int = setting(
        1000, "collect: how many. Half train; quarters validate and test.", ge=4, le=10**7
    )
    frames: int = setting(10, "collect: consecutive frames in a sequence.", ge=1, le=1000)
    episode_steps: int = setting(20, "collect: most steps of an episode.", ge=1, lt=2**31)
    gap: int = setting(0, "collect: most steps, drawn uniformly, that pass unseen before a sequence.", ge=0)

    @model_validator(mode="after")
    def _fits_in_an_episode(self) -> Self:
        if self.frames + self.gap > self.episode_steps:
            raise ValueError(
                f"dataset.frames={self.frames} and dataset.gap={self.gap} need "
                f"dataset.episode_steps={self.frames + self.gap} or more"
            )
        return self


class RobotConfig(Config):
    run: RunSettings = RunSettings(dir="runs/robot", steps=50_000)
    env: EnvSettings = EnvSettings()
    observation: ObservationSettings = ObservationSettings()
    keypoints: KeypointSettings = KeypointSettings()
    camera: CameraSettings = CameraSettings()
    algorithm: AlgorithmSettings = AlgorithmSettings()
    sac: SacSettings = SacSettings()
    ppo: PpoSettings = PpoSettings()
    learning: LearningSettings = LearningSettings()
    collector: CollectorSettings = CollectorSettings()
    eval: EvalSettings = EvalSettings()
    dataset: DatasetSettings = DatasetSettings()

    @model_validator(mode="after")
    def _hindsight_is_possible(self) -> Self:
        if self.sac.hindsight and self.algorithm.name != "sac":
            raise ValueError("sac.hindsight=true needs algorithm.name=sac, since PPO has no replay")
        if self.sac.hindsight and not (self.observation.immeasurable or self.observation.uses_camera):
            raise ValueError(
                "sac.hindsight=true needs a camera or observation.immeasurable, which holds the goal. Set "
                "sac.hindsight=false"
            )
        return self

    @property
    def normalises(self) -> bool:
        """Whether rewards are scaled, and the inputs' statistics go on following the run."""
        return self.algorithm.recipe == "recommended"

    def with_task_defaults(self, *, has_goals: bool, inputs: int = 0) -> Self:
        """Return these settings with the task's defaults in the place of each null that has one."""
        column = 0 if has_goals else 1 if self.normalises else 2
        defaults = {key: values[column] for key, values in TASK_DEFAULTS.items()}
        if self.normalises and inputs > MANY_INPUTS:
            defaults["sac.hidden"] = [2 * width for width in defaults["sac.hidden"]]
            defaults["sac.residual_width"] *= 2
        if self.sac.hidden:
            defaults["sac.residual_width"] = 0
        if column != 1:
            defaults["sac.final_updates_per_step"] = self.sac.updates_per_step
        if self.eval.every_seconds:
            del defaults["eval.every_steps"]
        config = self
        for key, value in defaults.items():
            name, _, field = key.partition(".")
            if getattr(section := getattr(config, name), field) is None:
                config = config.model_copy(update={name: section.model_copy(update={field: value})})
        return config


class EvalCommandSettings(EvalSettings, shared.GifSettings):
    pass


class EvalConfig(RobotConfig):
    eval: EvalCommandSettings = EvalCommandSettings()


class ExportSettings(Section):
    part: Literal["policy", "encoder"] = setting(
        "policy", "From observations to actions, or from images to feature points."
    )


class ExportConfig(RobotConfig):
    export: ExportSettings = ExportSettings()
