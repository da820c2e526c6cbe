"""The autoencoder's settings."""

from typing import Literal

from hpcrl.runtime.settings import Config, RunSettings, Section, setting

APP_NAME = "robot.autoencoder"


class DatasetSettings(Section):
    dir: str = setting("runs/dataset", "The directory that `hpcrl robot collect` wrote.", min_length=1)
    by_episode: bool = setting(
        True,
        "Keep each episode within one of training, validation and testing; false takes the splits stored "
        "in dataset.h5.",
        fixed=True,
    )


class ModelSettings(Section):
    name: Literal["basic", "dsae", "keynet", "shallow"] = setting(
        "basic", "The autoencoder's architecture.", fixed=True
    )
    points: int | None = setting(
        None, "The number of feature points; null is 30 for keynet, else 16.", fixed=True, ge=1, le=256
    )
    width: float = setting(1.0, "A factor on the channels of every hidden layer.", fixed=True, gt=0, le=8)
    colour_filters: bool = setting(
        False,
        "The first convolution starts out ignoring grey, so that points find small coloured objects.",
        fixed=True,
    )
    temperature: float = setting(
        1.0,
        "The soft-argmax's temperature. With a low one, untrained points already sit on objects.",
        fixed=True,
        ge=1e-3,
    )
    learn_sigma: bool = setting(
        False, "Learn the size of the Gaussian heatmaps that the decoder is given.", fixed=True
    )
    background: Literal["off", "zero", "mean"] = setting(
        "off",
        "Add a learned background to the decoder's output, starting from zero or from the mean image.",
        fixed=True,
    )

    @property
    def point_count(self) -> int:
        assert self.points  # A run's defaults have set it.
        return self.points


class LearningSettings(Section):
    rate: float = setting(1e-3, "Adam's step size.", ge=0)
    final_rate_share: float = setting(
        1.0, "The step size falls linearly to this share of learning.rate.", ge=0, le=1
    )
    batch: int = setting(
        32, "Samples in an update, over all ranks. Each counts as a step of the run.", ge=1, le=2**16
    )
    velocity_weight: float | None = setting(
        None, "The weight of the loss on changes in the points' velocity; null is 0.1 for dsae, else 0.", ge=0
    )
    colour_weight: float = setting(
        0.0, "Extra weight for errors of colour, so that a grey arm does not outweigh small objects.", ge=0
    )
    noise: float = setting(
        0.001, "The standard deviation of the noise that is added to training images.", ge=0
    )


class AutoencoderConfig(Config):
    run: RunSettings = RunSettings(dir="runs/autoencoder", steps=2_000_000)
    dataset: DatasetSettings = DatasetSettings()
    model: ModelSettings = ModelSettings()
    learning: LearningSettings = LearningSettings()

    @property
    def velocity_weight(self) -> float:
        return self.learning.velocity_weight or 0.0


class EvalSettings(Section):
    picture: str | None = setting(
        None, "The .png of tracked points to write; null is tracking.png beside the model."
    )
    also: list[str] = setting([], "More runs, such as other seeds, to count in the tracking capability.")


class EvalConfig(AutoencoderConfig):
    eval: EvalSettings = EvalSettings()
