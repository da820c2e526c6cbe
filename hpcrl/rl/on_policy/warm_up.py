"""Compiling the learner's kernels, once a node, before a run's clock starts."""

import numpy as np
from gymnasium.spaces import Box, Discrete

from hpcrl.envs.spaces import Spaces
from hpcrl.rl.on_policy.architecture import Architecture, new_model
from hpcrl.rl.on_policy.learning.learner import Learner
from hpcrl.rl.on_policy.policy import Policy
from hpcrl.rl.on_policy.rollouts import Rollout
from hpcrl.rl.on_policy.settings import LearningSettings


def compile_kernels() -> None:
    """Act and learn once with the smallest dense network."""
    model = new_model(Spaces(Box(0, 1, (1,)), Discrete(2)), Architecture(["dense"], [1]), 0)
    rng, zeros = np.random.default_rng(0), np.zeros((2, 1, 1), np.float32)
    Policy.of(model).sample(zeros[0], None, rng, None)
    flags = np.ones((1, 1), np.bool_)
    rollout = Rollout(0, 0, zeros, zeros[:1], zeros[0], zeros[0], flags, flags)
    learner = Learner(model, LearningSettings(epochs=1), compiled=True)
    for _ in learner.gradients([rollout], 1.0, 1, lambda: rng):
        learner.step(0)
