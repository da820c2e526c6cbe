"""Updating a model's weights from rollouts, by the loss that `learning.method` names."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, SupportsFloat

import numpy as np
import torch
from numpy.typing import NDArray

from hpcrl.actor_critic.config import ActorCriticConfig
from hpcrl.actor_critic.learning import METHODS, Batch, ppo
from hpcrl.actor_critic.learning.device_loss import device_loss
from hpcrl.actor_critic.learning.loss import TERMS
from hpcrl.actor_critic.model import Model
from hpcrl.actor_critic.networks.inputs import Standardise
from hpcrl.actor_critic.rollouts import Rollout
from hpcrl.nn import devices
from hpcrl.nn.graphs import Graphed, Outputs
from hpcrl.nn.optim import FlatAdamW
from hpcrl.rl.lookup import look_up
from hpcrl.runtime.errors import Fault

Statistics = Mapping[str, SupportsFloat]


class Learner:
    """On a GPU, a built-in method's statistics are those of the gradient before."""

    def __init__(self, model: Model, config: ActorCriticConfig) -> None:
        settings = self._settings = config.learning
        self._method = look_up("learning.method", settings.method, {"ppo": None, **METHODS})
        self._model, self._network, self._device = model, model.network.train(), model.device
        self.optimiser = FlatAdamW(self._network, epsilon=settings.adam_epsilon)
        layers = [layer for layer in self._network.modules() if not isinstance(layer, Standardise)]
        self.float_buffers = [b for layer in layers for b in layer.buffers(False) if b.is_floating_point()]
        self._graphed, self._statistics = None, devices.Lagged()
        if config.has_built_in_method and not devices.on_cpu(model.device):
            add = self._add_on_device if self._method else self._add_ppo
            self._graphed = Graphed(add, model.device, "the update", capture=model.is_built_in)

    def gradients(
        self, rollouts: Sequence[Rollout], share: float, make_rng: Callable[[], np.random.Generator]
    ) -> Iterator[Statistics]:
        """Add `share` of each gradient that the method takes from a batch, and yield its statistics.

        Call `step` after each. Their number depends on the settings alone, so trainers stay together.
        """
        if self._method:
            yield self.add_gradient(rollouts, share)
            return
        steps = ppo.with_targets(self._network, self.batch(rollouts), self._settings)
        for minibatch in ppo.minibatches(steps, self._settings, make_rng()):
            yield self.add_ppo_gradient(minibatch, share) if minibatch else {}

    def add_ppo_gradient(self, steps: ppo.Steps, share: float) -> Statistics:
        if self._graphed:
            means = self._statistics.read(self._graphed(share, *steps)[0])
        else:
            means = self._add_ppo(share, *steps)[0].tolist()
        return dict(zip(ppo.TERMS, means, strict=True))

    def add_gradient(self, rollouts: Sequence[Rollout], share: float) -> Statistics:
        """Add `share` of the gradient of a method that takes one from each batch."""
        if self._graphed:
            (means,) = self._graphed(share, *self._arrays(rollouts))
            return dict(zip(TERMS, self._statistics.read(means), strict=True))
        result = self._method(self._network, self.batch(rollouts), self._settings)
        match result:
            case (torch.Tensor(ndim=0, requires_grad=True) as loss, Mapping() as statistics):
                (loss * share if share != 1 else loss).backward()
                return {name: v.item() if torch.is_tensor(v) else v for name, v in statistics.items()}
        raise Fault(
            f"learning.method={self._settings.method} must return a scalar loss that has a gradient, and a "
            "dict of statistics."
        )

    def step(self, progress: float) -> dict[str, float]:
        """Apply the gradient, at the learning rate for this fraction of the run's budget."""
        settings = self._settings
        rate = settings.rate * (1 - (1 - settings.final_rate_share) * progress)
        norm = self.optimiser.step(rate, max_norm=settings.max_gradient_norm)
        return {"gradient_norm": norm, "learning_rate": rate}

    def batch(self, rollouts: Sequence[Rollout]) -> Batch:
        arrays = self._arrays(rollouts)
        fields: Any = (
            array if array is None else torch.from_numpy(array).to(self._device) for array in arrays
        )
        return Batch(*fields)

    def _add_on_device(self, share: float, *tensors: Any) -> Outputs:
        loss, means = device_loss(self._network, Batch(*tensors), self._settings)
        (loss * share).backward()
        return (means,)

    def _add_ppo(self, share: float, *tensors: Any) -> Outputs:
        loss, means = ppo.loss(self._network, ppo.Steps(*tensors), self._settings)
        (loss * share if share != 1 else loss).backward()
        return (means,)

    def _arrays(self, rollouts: Sequence[Rollout]) -> tuple[NDArray[Any] | None, ...]:
        """Return the fields of a `Batch`: the rollouts side by side, with rewards scaled."""

        def joined(field: str, axis: int = 1) -> Any:
            parts = [getattr(rollout, field) for rollout in rollouts]
            return np.concatenate(parts, axis) if len(parts) > 1 and parts[0] is not None else parts[0]

        masks = None
        if any(rollout.masks is not None for rollout in rollouts):
            free = np.ones((*rollouts[0].actions.shape, self._model.spaces.outputs), np.bool_)
            masks = np.concatenate([free if one.masks is None else one.masks for one in rollouts], 1)
        return (
            joined("observations"),
            joined("actions"),
            joined("behaviour"),
            joined("rewards") * (self._settings.reward_scale * self._model.reward_scale),
            ~joined("terminated") * np.float32(self._settings.discount),
            joined("valid"),
            masks,
            joined("memory", axis=0),
        )
