"""The robot application's settings."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from hpcrl.rl import settings as shared
from hpcrl.robot.method_settings import PpoSettings, SacSettings, by_task
from hpcrl.runtime.settings import Config, RunSettings, Section, setting


class EnvSettings(shared.PaceSettings, shared.TaskSettings):
    id: str = setting(
        "PandaReach-v3", "A gymnasium id; my_module:MyEnv-v0 imports your own.", fixed=True, min_length=1
    )
    max_steps: int | None = setting(None, "An episode's time limit; null is the task's own.", ge=1, lt=2**31)
    masks: bool = shared.masks_setting()


class ObservationSettings(Section):
    measurable: bool = setting(
        True, "Panda: the policy sees the hand's position, velocity and finger gap.", fixed=True
    )
    immeasurable: bool = setting(
        True, "Panda: the policy sees the objects' true states and the goal.", fixed=True
    )
    keypoints: bool = setting(
        False, "Panda: the policy sees where bodies and links are in the camera's image.", fixed=True
    )
    feature_points: bool = setting(
        False,
        "Panda: the policy sees the points that an autoencoder finds in the camera's image.",
        fixed=True,
    )
    autoencoder: str | None = setting(
        None, "The run or .h5 file of the feature points' autoencoder. A resume uses the checkpoint's copy."
    )
    frames: int = setting(
        1, "The number of recent observations that the policy sees.", fixed=True, ge=1, le=64
    )
    standardise: bool | None = by_task("Standardise observations by their running mean and deviation.")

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
    bodies: list[str] | None = setting(
        None, "Bodies that have a keypoint; null is the task's objects, then its targets.", fixed=True
    )
    links: list[Annotated[int, Field(ge=0, le=11)]] = setting(
        [4, 5, 11], "Links of the arm that have a keypoint; 11 is the grasp point.", fixed=True
    )


class CameraSettings(Section):
    width: int = setting(256, "The width of the camera's image, in pixels.", fixed=True, ge=8, le=2048)
    height: int = setting(
        256,
        "The height of the camera's image, in pixels; the view is 60 degrees high.",
        fixed=True,
        ge=8,
        le=2048,
    )
    antialias: int = setting(
        2, "Render at so many times the image's size, and average down.", fixed=True, ge=1, le=4
    )
    target: list[float] = setting(
        [0.0, -0.1, 0.0], "The point that the camera looks at.", fixed=True, min_length=3, max_length=3
    )
    distance: float = setting(0.7, "Metres from the camera to camera.target.", fixed=True, gt=0.1, le=50)
    yaw: float = setting(45.0, "The camera's angle about the vertical, in degrees.", fixed=True)
    pitch: float = setting(
        -35.0, "The camera's angle above the horizontal, in degrees.", fixed=True, ge=-90, le=90
    )
    marker: Literal["task", "plate", "ball"] = setting(
        "task",
        "How the goal is drawn: by the task's own marker, as a blue plate on the table, or as a blue ball "
        "that shows what counts as success.",
        fixed=True,
    )
    meshes: Literal["fine", "coarse"] = setting(
        "fine", "The arm's meshes. coarse draws its collision shapes, several times faster.", fixed=True
    )


class AlgorithmSettings(Section):
    name: Literal["sac", "ppo"] = setting(
        "sac", "The learning method: sac for bounded continuous actions, or ppo for any.", fixed=True
    )
    recipe: Literal["recommended", "reference"] = setting(
        "recommended",
        "The set of defaults: recommended, or reference for Stable-Baselines3's, which scales no rewards "
        "and standardises inputs only once.",
        fixed=True,
    )


class ModelSettings(Section):
    name: str = setting(
        "auto",
        "The observations' encoder: dense; convolutions, as board, grid, screen, atari, elf_atari or "
        "elf_rts; auto, which goes by the observations; or my_module:MyModel.",
        fixed=True,
    )
    memory: Literal["none", "gru"] = setting(
        "none", "With gru, PPO's network remembers the episode so far.", fixed=True
    )

    @property
    def is_own(self) -> bool:
        return ":" in self.name


class LearningSettings(Section):
    rate: float | None = setting(
        None, "Sets both sac.rate and ppo.rate.", sets=("sac.rate", "ppo.rate"), ge=0
    )


class TrainerSettings(Section):
    count: int = setting(
        1, "Ranks that train with PPO; they share each minibatch and sum their gradients.", ge=1
    )


class CollectorSettings(Section):
    envs: int = setting(1, "Environments that each collecting rank steps.", ge=1, le=1024)
    steps: int = setting(
        10,
        "Steps that each environment takes before a collector sends them to SAC's trainer.",
        ge=1,
        le=10_000,
    )


class EvalSettings(shared.EvalSettings):
    episodes: int = setting(100, "Episodes that the eval command plays.", ge=1, le=10**7)
    max_steps: int = setting(
        10_000, "Cut an evaluation's episode after this many steps, and score its return so far.", ge=1
    )
    every_steps: int | None = by_task("Steps between evaluations during training.", ge=1)
    every_seconds: float | None = setting(
        None, "Seconds between evaluations, if eval.every_steps is null.", gt=0
    )
    wait: bool = setting(
        False, "With eval.every_steps, training waits for each evaluation, so none is skipped."
    )
    selection_episodes: int | None = by_task(
        "Episodes of each evaluation during training, which choose best.h5.", ge=1, le=10**7
    )


class DatasetSettings(Section):
    sequences: int = setting(
        1000,
        "collect: image sequences to record; half are for training, and a quarter each for validation and "
        "testing.",
        ge=4,
        le=10**7,
    )
    frames: int = setting(10, "collect: consecutive frames in a sequence.", ge=1, le=1000)
    episode_steps: int = setting(20, "collect: most steps of an episode.", ge=1, lt=2**31)
    gap: int = setting(
        0, "collect: up to so many steps, drawn at random, are skipped before each sequence.", ge=0
    )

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
    model: ModelSettings = ModelSettings()
    sac: SacSettings = SacSettings()
    ppo: PpoSettings = PpoSettings()
    learning: LearningSettings = LearningSettings()
    trainer: TrainerSettings = TrainerSettings()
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

    @model_validator(mode="after")
    def _dataset_is_possible(self) -> Self:
        if self.sac.dataset and self.algorithm.name != "sac":
            raise ValueError("sac.dataset needs algorithm.name=sac, since PPO has no replay")
        if self.sac.dataset and self.observation.uses_camera:
            raise ValueError("sac.dataset holds no keypoints or feature points. Use the state, or no dataset")
        if self.sac.dataset and self.sac.batch == 1:
            raise ValueError("sac.dataset fills half of each batch, so it needs sac.batch=2 or more")
        return self

    @model_validator(mode="after")
    def _network_is_possible(self) -> Self:
        has_memory = self.model.memory != "none"
        if self.algorithm.name == "sac" and has_memory:
            raise ValueError("model.memory=gru needs algorithm.name=ppo. For SAC, raise observation.frames")
        if self.algorithm.name == "sac" and self.trainer.count > 1:
            raise ValueError("SAC has one trainer. Leave trainer.count out, or use algorithm.name=ppo")
        if self.model.is_own and has_memory:
            raise ValueError("model.memory=gru needs a built-in model.name")
        if self.model.is_own and self.observation.standardise:
            raise ValueError(
                "a model.name of your own gets observations as they are. Leave observation.standardise out"
            )
        return self

    def asynchronous_conflicts(self) -> list[str]:
        """Return the robot's own settings that asynchronous training could not obey."""
        envs = self.collector.envs
        return [f"collector.envs={envs}"] if self.env.ranks and envs > 1 else []

    @property
    def normalises(self) -> bool:
        """Whether rewards are scaled, and the inputs' statistics go on following the run."""
        return self.algorithm.recipe == "recommended"


class ExportSettings(Section):
    part: Literal["policy", "encoder"] = setting(
        "policy", "The network to write: from observations to actions, or from images to feature points."
    )


class ExportConfig(RobotConfig):
    export: ExportSettings = ExportSettings()
