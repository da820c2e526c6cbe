"""The statistics by which the networks' inputs are standardised, and rewards are scaled."""

import numpy as np

from hpcrl.rl.learning.normalisation import INPUT_LIMIT, DiscountedReturns, RunningMeanStd, reward_scale
from hpcrl.robot.config import RobotConfig
from hpcrl.robot.learning.networks import Floats, Weights, with_prefix
from hpcrl.robot.protocol import Transitions
from hpcrl.runtime.store.storage import Tree

MIN_STD = 0.05  # In the reference recipe. An input that hardly moved before the first update may do so later.


def initial_weights(inputs: int, config: RobotConfig) -> Weights:
    """Return a normalisation that changes nothing yet."""
    weights = {"input.shift": np.zeros(inputs, np.float32), "input.scale": np.ones(inputs, np.float32)}
    if config.normalises:
        weights["input.reward_scale"] = np.ones(1, np.float32)
    if config.normalises and config.observation.standardise:
        weights["input.limit"] = np.array([INPUT_LIMIT], np.float32)
    return weights


class Normaliser:
    """Follows all collectors' transitions. A pretrained model keeps its normalisation, as does one at rate 0.

    `return_size` is the mean size that discounted returns are scaled to.
    """

    def __init__(
        self,
        weights: Weights,
        config: RobotConfig,
        saved: Tree | None,
        *,
        discount: float,
        return_size: float,
    ) -> None:
        self.weights = with_prefix(weights, "input.")
        self._config, self._discount, self._return_size = config, discount, return_size
        rate = getattr(config, config.algorithm.name).rate
        self._follows = config.normalises and rate > 0 and not config.run.init_from
        inputs = len(weights["input.shift"])
        self._inputs = RunningMeanStd(saved["inputs"]) if saved else RunningMeanStd.empty(inputs)
        self._return_moments = saved["returns"] if saved else np.zeros(2)
        self._returns: dict[int, DiscountedReturns] = {}  # By collector.

    @property
    def reward_scale(self) -> float:
        return self.weights["input.reward_scale"].item() if "input.reward_scale" in self.weights else 1.0

    def add(self, message: Transitions) -> None:
        if self._follows:
            self._inputs.update(message.observations.reshape(message.rewards.size, -1))
            fresh = DiscountedReturns(message.rewards.shape[1], self._discount)
            returns = self._returns.setdefault(message.collector, fresh)
            self._return_moments += returns.moments(message.rewards, message.terminated | message.truncated)

    def refresh(self) -> None:
        """Bring `weights` up to date with all that was added."""
        if not self._follows:
            return
        scale = np.array([self._return_size * reward_scale(self._return_moments)], np.float32)
        self.weights = self.weights | {"input.reward_scale": scale}
        if self._config.observation.standardise:
            self._standardise(self._inputs, 0)

    def begin(self, observations: Floats) -> None:
        """Call with all observations [N, inputs] so far, before a new model's first update."""
        self.refresh()
        if self._config.observation.standardise and not self._config.normalises:
            statistics = RunningMeanStd.empty(observations.shape[1])
            statistics.update(observations)
            self._standardise(statistics, MIN_STD**2)

    def state(self) -> Tree:
        return {"inputs": self._inputs.moments, "returns": self._return_moments}

    def _standardise(self, statistics: RunningMeanStd, min_variance: float) -> None:
        shift, scale = statistics.shift_and_scale(min_variance)
        self.weights = self.weights | {"input.shift": shift, "input.scale": scale}
