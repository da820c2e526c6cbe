"""The statistics by which the networks' inputs are standardised, and rewards are scaled."""

import numpy as np

from hpcrl.rl.learning.normalisation import INPUT_LIMIT, DiscountedReturns, PretrainedScaling, RunningMeanStd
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
    """Follows all collectors' transitions, unless a rate of 0 freezes the model.

    A pretrained model keeps its normalisation, as far as `PretrainedScaling` lets it.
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
        self._follows = config.normalises and rate > 0
        inputs = len(weights["input.shift"])
        self._inputs = RunningMeanStd(saved["inputs"]) if saved else RunningMeanStd.empty(inputs)
        self._return_moments = saved["returns"] if saved else np.zeros(2)
        self._returns: dict[int, DiscountedReturns] = {}  # By collector.
        shift, scale = weights["input.shift"], weights["input.scale"]
        self._pretrained = PretrainedScaling.empty(inputs)
        if saved and "pretrained" in saved:
            self._pretrained = PretrainedScaling(saved["pretrained"])
        elif config.run.init_from:
            self._pretrained = PretrainedScaling.of(shift, scale, self.reward_scale)
        if self._follows and not config.observation.standardise:  # Nothing else would end a scale of 0.
            self.weights["input.scale"] = np.where(scale == 0, np.float32(1), scale)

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
        scale = np.array([self._pretrained.reward_scale(self._return_moments, self._return_size)], np.float32)
        self.weights = self.weights | {"input.reward_scale": scale}
        if self._config.observation.standardise:
            self._pretrained.drop_far_inputs(self._inputs)
            self._standardise(*self._pretrained.shift_and_scale(self._inputs))

    def begin(self, observations: Floats) -> None:
        """Call with all observations [N, inputs] so far, before a new model's first update."""
        self.refresh()
        if self._config.observation.standardise and not self._config.normalises:
            statistics = RunningMeanStd.empty(observations.shape[1])
            statistics.update(observations)
            self._standardise(*statistics.shift_and_scale(MIN_STD**2))

    def state(self) -> Tree:
        moments = {"inputs": self._inputs.moments, "returns": self._return_moments}
        return moments | {"pretrained": self._pretrained.values.copy()}

    def _standardise(self, shift: Floats, scale: Floats) -> None:
        self.weights = self.weights | {"input.shift": shift, "input.scale": scale}
