"""The settings of NCNES."""

from typing import Literal

from pydantic import PositiveInt

from hpcrl.rl import settings as shared
from hpcrl.runtime.settings import Config, RunSettings, Section, setting

PARAMETER_LIMIT = 10.0  # Means and samples stay within plus or minus this.
MAX_REPEATS = 10
FEW_INPUTS = 8  # With more, a generation's samples are too few for a hidden layer's weights.
LONGEST_EPISODE = 10**8
PAPER_CHANNELS = 32


class EnvSettings(shared.EnvSettings):
    max_steps: int | None = setting(
        None,
        "Steps at which an episode is cut; null keeps the environment's limit, or is 27,000 without one.",
        ge=1,
        le=LONGEST_EPISODE,
    )
    masks: bool = shared.masks_setting()


class PolicySettings(Section):
    hidden: tuple[PositiveInt, ...] = setting(
        (16,),
        f"Widths of the policy's hidden tanh layers. With over {FEW_INPUTS} inputs the default is [], a "
        "linear policy. Atari has its own network.",
        fixed=True,
    )
    normalise_observations: bool = setting(
        True, "Standardise observations by their running mean and deviation, except on Atari.", fixed=True
    )
    channels: int = setting(
        PAPER_CHANNELS,
        "Atari: channels of the first convolution, which all layers grow with. Atari's preset has fewer.",
        fixed=True,
        ge=1,
        le=128,
    )
    reference_batch: int = setting(
        128,
        "Atari: observations in the reference batch of virtual batch normalisation.",
        fixed=True,
        ge=2,
        le=1024,
    )


class EvolutionSettings(Section):
    processes: int = setting(
        3, "The number of search processes, each a Gaussian over weights (lambda).", fixed=True, ge=1, le=1000
    )
    samples: int = setting(
        16, "Policies that each search process samples in a generation (mu).", ge=2, le=10_000
    )
    mirrored: bool = setting(True, "Samples come in pairs with opposite noise.", fixed=True)
    same_starts: bool = setting(
        True,
        "All samples of a search process play from the same seeds, so that luck does not rank them.",
        fixed=True,
    )
    update: Literal["recommended", "reference"] = setting(
        "recommended",
        "The update rule: recommended has exact Fisher terms, and reference follows the authors' code.",
    )
    mean_rate: float = setting(1.0, "Learning rate of the search processes' means.", ge=0, le=1e6)
    deviation_rate: float = setting(
        0.2, "Learning rate of the search processes' standard deviations.", ge=0, le=1e6
    )
    diversity: float = setting(
        1e-3, "Weight of the term that pushes the search processes apart (phi).", ge=0, le=1e3
    )
    decay: bool = setting(
        True, "Both learning rates and evolution.diversity fall to zero as the budget is spent."
    )
    repeats: int = setting(
        1, "Episodes that each sample plays; their mean return is its fitness.", ge=1, le=MAX_REPEATS
    )
    grow_repeats: bool = setting(
        False, "A sample plays one episode at first, and evolution.repeats at the end of the budget."
    )
    initial_range: float | None = setting(
        None,
        "The weights' means start within plus or minus this; null scales it by each layer's inputs, or is "
        "10 on Atari.",
        ge=0,
        le=PARAMETER_LIMIT,
    )
    initial_deviation: float | None = setting(
        None,
        "The weights' standard deviation at the start; null scales it by each layer's inputs. Atari's "
        "preset has 0.6.",
        ge=1e-8,
        le=1e8,
    )


class LearningSettings(Section):
    rate: float | None = setting(
        None, "Another name for evolution.mean_rate.", sets=("evolution.mean_rate",), ge=0, le=1e6
    )


class TestSettings(Section):
    episodes: int = setting(
        30, "Episodes in each test of a policy during training, which chooses best.h5.", ge=1, le=100_000
    )
    every: int = setting(3, "Generations between tests of the best search process's mean policy.", ge=1)
    every_seconds: float | None = setting(
        None, "Seconds between tests of the mean policy, in place of test.every.", gt=0
    )
    every_steps: int | None = setting(
        None, "Steps between tests of the mean policy, in place of test.every or test.every_seconds.", ge=1
    )
    share: float | None = shared.share_setting("test.every_steps")


class ParallelSettings(Section):
    mode: Literal["individual", "population", "serial"] = setting(
        "individual",
        "How episodes are spread over ranks: individual spreads a whole generation, population one search "
        "process at a time, and serial uses one rank.",
    )
    batch: int = setting(128, "Most episodes that a rank plays side by side. Atari plays one.", ge=1)
    shared_up_to: int = setting(
        16, "In a job of up to so many ranks, rank 0 plays episodes besides coordinating.", ge=1
    )


class NcnesConfig(Config):
    run: RunSettings = RunSettings(dir="runs/ncnes", steps=1_000_000)
    env: EnvSettings = EnvSettings()
    policy: PolicySettings = PolicySettings()
    evolution: EvolutionSettings = EvolutionSettings()
    learning: LearningSettings = LearningSettings()
    test: TestSettings = TestSettings()
    parallel: ParallelSettings = ParallelSettings()


class EvalSettings(shared.GifSettings):
    episodes: int | None = setting(
        None, "Episodes that eval plays; by default test.episodes, and at least 30.", ge=1, le=10**7
    )
