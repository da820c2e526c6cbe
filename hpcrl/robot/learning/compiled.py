"""SAC's update for dense networks on a CPU, without torch. It computes what `plain` does."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from hpcrl.nn.arrays import Floats, Parameters, Weights
from hpcrl.nn.dense.adam import Adam
from hpcrl.rl.learning.normaliser import REWARD_SCALE
from hpcrl.rl.model import Model, joined
from hpcrl.robot.learning import kernels
from hpcrl.robot.learning.sac import Batches, Constants, mean_metrics
from hpcrl.robot.networks.architecture import CRITICS, Architecture
from hpcrl.robot.networks.compiled import chain, standardised, with_prefix
from hpcrl.runtime.store.storage import Tree


class CompiledLearner:
    """A `sac.Learner`."""

    device: str | None = None

    def __init__(self, model: Model, constants: Constants) -> None:
        self._constants, architecture = constants, Architecture.of(model)
        self.normalisation = {name: array.copy() for name, array in model.normalisation.items()}
        self._policy = Parameters(with_prefix(model.weights, "policy.", "log_alpha"))
        self._critics = Parameters(with_prefix(model.weights, "critics."))
        self._targets = self._critics.vector.copy()
        self._optimisers = {"critics": Adam(self._critics), "policy": Adam(self._policy)}
        self._policy_chain = chain(architecture, "policy", self._policy)
        self._critic_chains = [chain(architecture, name, self._critics) for name in CRITICS]

    def update(self, batches: Batches, noise: Floats, earlier: int) -> dict[str, float]:
        constants, log_alpha = self._constants, self._policy.values["log_alpha"]
        policy, critics = self._kernels_arguments(noise.shape[3])
        now, later = self._critics_inputs(batches)
        rewards = batches.rewards * self.normalisation[REWARD_SCALE]
        discounts = ~batches.terminated * np.float32(constants.discount)
        critic_losses, policy_metrics = [], []
        for number in range(len(noise)):
            alpha = math.exp(log_alpha[0])
            values = kernels.soft_values(
                policy, critics, self._targets, later[number], noise[number, 1], alpha
            )
            loss = kernels.add_critic_gradient(
                critics, now[number], batches.actions[number], rewards[number] + discounts[number] * values
            )
            self._optimisers["critics"].step(constants.rate)
            kernels.move_towards(self._targets, self._critics.vector, constants.tau)
            critic_losses.append(loss)
            if (earlier + number) % constants.policy_every == 0:
                loss, entropy = kernels.add_policy_gradient(policy, critics, noise[number, 0], alpha)
                self._policy.gradients["log_alpha"][0] = entropy - constants.target_entropy
                self._optimisers["policy"].step(constants.rate)
                policy_metrics.append((loss, alpha, entropy))
        return mean_metrics(critic_losses, policy_metrics)

    def arrays(self) -> Weights:
        return self._critics.values | self.actor_arrays()

    def actor_arrays(self) -> Weights:
        return joined(self._policy.values, self.normalisation)

    def state(self) -> Tree:
        optimisers = {name: optimiser.state() for name, optimiser in self._optimisers.items()}
        return {"targets": self._critics.split(self._targets), "optimisers": optimisers}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._targets[:] = self._critics.joined(state["targets"])
        for name, optimiser in self._optimisers.items():
            optimiser.restore(state["optimisers"][name])

    def _kernels_arguments(self, size: int) -> tuple[kernels.Chain, tuple[kernels.Chain, ...]]:
        policy, *critics = (
            (one.parameters.vector, one.parameters.gradient, one.layers, *one.batch(size))
            for one in (self._policy_chain, *self._critic_chains)
        )
        return policy, tuple(critics)

    def _critics_inputs(self, batches: Batches) -> list[Floats]:
        """Return the inputs [U, B, n] but for the actions, before the steps and after them."""
        both = []
        for side, (part,) in enumerate([batches.observations, batches.next_observations]):
            inputs = standardised(part.reshape(-1, part.shape[2]), self.normalisation).reshape(part.shape)
            if batches.privileged is not None:
                inputs = np.concatenate([inputs, batches.privileged[:, :, side]], 2)
            both.append(inputs)
        return both
