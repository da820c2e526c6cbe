"""SAC's update by torch's autograd, for any network and device. On a GPU it is one CUDA graph."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hpcrl.nn.arrays import Floats, Weights, require_finite_gradient
from hpcrl.nn.devices import Download
from hpcrl.nn.graphs import Graphed, Outputs
from hpcrl.nn.optim import FlatAdamW
from hpcrl.rl.model import NORMALISATION, Model, joined
from hpcrl.robot.learning.sac import SQUASH_EPSILON, Batches, Constants, mean_metrics
from hpcrl.robot.networks import plain
from hpcrl.robot.networks.policy import MAX_LOG_STD, MIN_LOG_STD
from hpcrl.runtime.heap import keep_freed_memory
from hpcrl.runtime.store.storage import Tree


def squashed_sample(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Return actions [B, A] and their log probabilities [B], from the policy's outputs [B, 2 * A]."""
    means, log_std = outputs.chunk(2, 1)
    log_std = log_std.clamp(MIN_LOG_STD, MAX_LOG_STD)
    actions = (means + log_std.exp() * noise).tanh()
    slopes = 1 - actions.square() + SQUASH_EPSILON
    return actions, -(0.5 * noise.square() + log_std + 0.5 * math.log(2 * math.pi) + slopes.log()).sum(1)


class TorchLearner:
    """A `sac.Learner`."""

    def __init__(self, model: Model, constants: Constants, device: torch.device) -> None:
        keep_freed_memory()
        self._constants = constants
        self.device: str | None = str(device)
        network = self._network = plain.built(plain.Network, model, device).train()
        self.normalisation = {name: array.copy() for name, array in model.normalisation.items()}
        self._targets = nn.ModuleDict({"critics": copy.deepcopy(network.critics).requires_grad_(False)})
        self._actor = nn.ModuleDict({"policy": network.policy})
        self._actor.log_alpha = network.log_alpha
        self._optimisers = {
            "critics": FlatAdamW(nn.ModuleDict({"encoder": network.encoder, "critics": network.critics})),
            "policy": FlatAdamW(self._actor),
        }
        tensors = network.state_dict(keep_vars=True)
        self._weights = {name: tensors[name] for name in model.weights}
        self._buffers = {name: tensors[NORMALISATION + name] for name in self.normalisation}
        # A user's code may do things that a CUDA graph would drop.
        self._graphed = Graphed(self._update, device, "the update", capture=not network.is_own)

    def update(self, batches: Batches, noise: Floats, earlier: int) -> dict[str, float]:
        for name, array in self.normalisation.items():
            self._buffers[name].copy_(torch.from_numpy(array))
        critics, policy = self._optimisers.values()
        fields = [noise, batches.actions, batches.rewards, batches.terminated, batches.privileged]
        fields += [*batches.observations, *batches.next_observations]
        results = []
        for number in range(len(noise)):
            steps_policy = (earlier + number) % self._constants.policy_every == 0
            schedule = np.array([[self._constants.rate, one.steps] for one in (critics, policy)], np.float32)
            batch = (None if field is None else field[number] for field in fields)
            results.append(Download(self._graphed(steps_policy, schedule, *batch)[0]))
            critics.steps += 1
            policy.steps += steps_policy
        return self._metrics(results, earlier)

    def arrays(self) -> Weights:
        weights = {name: tensor.numpy(force=True) for name, tensor in self._weights.items()}
        return joined(weights, self.normalisation)

    def actor_arrays(self) -> Weights:
        names = [name for name in self._weights if not name.startswith("critics.")]
        return joined({name: self._weights[name].numpy(force=True) for name in names}, self.normalisation)

    def state(self) -> Tree:
        targets = {name: tensor.numpy(force=True) for name, tensor in self._targets.state_dict().items()}
        optimisers = {name: optimiser.state_by_name() for name, optimiser in self._optimisers.items()}
        return {"targets": targets, "optimisers": optimisers}

    def restore(self, state: Mapping[str, Any]) -> None:
        plain.load(self._targets, state["targets"])
        for name, optimiser in self._optimisers.items():
            optimiser.restore_by_name(state["optimisers"][name])

    def _update(
        self,
        steps_policy: bool,
        schedule: Tensor,
        noise: Tensor,
        actions: Tensor,
        rewards: Tensor,
        terminated: Tensor,
        privileged: Tensor | None,
        *parts: Tensor,
    ) -> Outputs:
        """Return the critics' gradient norm and loss, and then the policy's norm and its metrics."""
        network, constants, count = self._network, self._constants, len(parts) // 2
        seen_now, seen_next = ([], []) if privileged is None else ([privileged[:, 0]], [privileged[:, 1]])
        with torch.no_grad():
            alpha = network.log_alpha[0].exp()
            next_features = network.features(parts[count:])
            next_actions, next_log_probs = squashed_sample(network.policy(next_features), noise[1].T)
            next_values = _values(self._targets["critics"], [next_features, *seen_next, next_actions]).amin(0)
            soft_values = next_values - alpha * next_log_probs
            rewards = rewards * network.normalisation.reward_scale
            targets = rewards + constants.discount * ~terminated * soft_values

        features = network.features(parts[:count])
        errors = _values(network.critics, [features, *seen_now, actions]) - targets
        critic_loss = 0.5 * errors.square().mean(1).sum()
        critic_loss.backward()
        results = [self._optimisers["critics"].step_on_device(schedule[0], None)[0][0], critic_loss.detach()]
        with torch.no_grad():
            torch._foreach_lerp_(
                [*self._targets.parameters()], [*network.critics.parameters()], constants.tau
            )
        if not steps_policy:
            return (torch.stack(results),)

        features = features.detach()
        new_actions, log_probs = squashed_sample(network.policy(features), noise[0].T)
        values = _values(network.critics, [features, *seen_now, new_actions]).amin(0)
        policy_loss, entropy = (alpha * log_probs - values).mean(), -log_probs.detach().mean()
        alpha_loss = network.log_alpha[0] * (entropy - constants.target_entropy)
        (policy_loss + alpha_loss).backward(inputs=[*self._actor.parameters()])
        norm = self._optimisers["policy"].step_on_device(schedule[1], None)[0][0]
        return (torch.stack([*results, norm, policy_loss.detach(), alpha, entropy]),)

    def _metrics(self, results: Sequence[Download], earlier: int) -> dict[str, float]:
        """Read the updates' results. Only now, so that a GPU never waits for the next update."""
        rows = [np.asarray(result).tolist() for result in results]
        for number, row in enumerate(rows, earlier + 1):
            require_finite_gradient(sum(row), number)
        return mean_metrics([row[1] for row in rows], [row[3:] for row in rows if row[3:]])


def _values(critics: Any, inputs: list[Tensor]) -> Tensor:
    """Return both critics' values [2, B] of inputs that go side by side."""
    rows = torch.cat(inputs, 1)
    return torch.stack([critic(rows).squeeze(1) for critic in critics])
