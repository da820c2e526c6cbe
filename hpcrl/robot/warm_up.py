"""Compiling the kernels that a run will use, once a node, before its clock starts."""

import numpy as np
from gymnasium.spaces import Box

from hpcrl.envs.spaces import Spaces
from hpcrl.robot.config import RobotConfig


def compile_kernels(config: RobotConfig) -> None:
    if config.algorithm.name == "ppo":
        from hpcrl.rl.on_policy import warm_up

        warm_up.compile_kernels()
    else:
        _compile_sac()


def _compile_sac() -> None:
    """Act and learn once with the smallest dense networks."""
    from hpcrl.robot.learning.compiled import CompiledLearner
    from hpcrl.robot.learning.sac import Batches, Constants
    from hpcrl.robot.networks.architecture import Architecture, new_model
    from hpcrl.robot.networks.policy import SquashedPolicy

    spaces, zeros = Spaces(Box(0, 1, (1,)), Box(0, 1, (1,))), np.zeros((1, 2, 1, 1), np.float32)
    model = new_model(spaces, Architecture(["dense"], [1]), 0, alpha=1, standardises=True)
    SquashedPolicy(model).act(zeros[0, 0], None, None)
    batches = Batches([zeros[:, 0]], [zeros[:, 0]], zeros[:, 0], zeros[:, 0, 0], zeros[:, 0, 0] > 0)
    CompiledLearner(model, Constants(0.0, 0.0, 0.0, 0.0, 1)).update(batches, zeros, 0)
