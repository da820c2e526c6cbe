"""What SAC's trainer tells its `Normaliser`, and when each recipe changes the normalisation."""

from hpcrl.envs.spaces import Spaces
from hpcrl.nn.arrays import Weights
from hpcrl.rl.learning.moments import DiscountedReturns
from hpcrl.rl.learning.normaliser import REWARD_SCALE, Normaliser
from hpcrl.robot.config import RobotConfig
from hpcrl.robot.roles.protocol import Transitions
from hpcrl.robot.roles.setup import REFERENCE_MIN_VARIANCE
from hpcrl.runtime.comm.group import Group, finish
from hpcrl.runtime.store.storage import Tree

RETURN_SIZE = 10.0  # Of scaled returns: large enough that the first entropy bonus does not drown the rewards.


class Statistics:
    """Follows all transitions, and changes `normalisation` in place unless a rate of 0 freezes it."""

    def __init__(
        self, normalisation: Weights, spaces: Spaces, config: RobotConfig, saved: Tree | None
    ) -> None:
        self._spaces, self._discount = spaces, config.sac.discount or 0.0
        self._normaliser = Normaliser(
            normalisation, spaces.parts, saved, is_pretrained=bool(config.run.init_from)
        )
        self._is_reference, self._standardises = not config.normalises, bool(config.observation.standardise)
        self._follows = config.normalises and bool(config.sac.rate)
        self._returns: dict[int, DiscountedReturns] = {}  # By collector.
        if self._is_reference:
            normalisation[REWARD_SCALE][:] = 1
        if config.sac.rate and not self._standardises:
            self._normaliser.see_all_inputs()

    def add(self, message: Transitions) -> None:
        if self._standardises:
            observations = message.observations.reshape(-1, *self._spaces.input_shape)
            self._normaliser.add_observations(self._spaces.split(observations))
        if self._follows:
            if message.collector not in self._returns:
                self._returns[message.collector] = DiscountedReturns(message.rewards.shape[1], self._discount)
            ends = message.terminated | message.truncated
            self._normaliser.add_rewards(self._returns[message.collector].moments(message.rewards, ends))

    def begin(self) -> None:
        """Call before a new model's first update."""
        self.refresh()
        if self._is_reference and self._standardises:
            self._normaliser.standardise(REFERENCE_MIN_VARIANCE)

    def refresh(self) -> None:
        if self._follows:
            finish(self._normaliser.merge(Group()))
            self._normaliser.scale_rewards(RETURN_SIZE)
            if self._standardises:
                self._normaliser.standardise()

    def state(self) -> Tree:
        finish(self._normaliser.merge(Group()))
        return self._normaliser.state()
