"""Choosing actions with a model's network, wherever that runs."""

import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import NDArray

from hpcrl.envs.masks import Masks
from hpcrl.nn.arrays import Floats
from hpcrl.rl.inference import Inference
from hpcrl.rl.inference.shared import BatchShapes
from hpcrl.rl.model import Model
from hpcrl.rl.on_policy import distributions
from hpcrl.rl.on_policy.networks import compiled
from hpcrl.rl.policy import MaskedPolicy, PolicyOutput

_NO_NOISE = np.zeros((0, 0))


class Sample(NamedTuple):
    actions: Floats  # [B, components], as a learner takes them
    log_probs: Floats  # [B]
    for_envs: NDArray[Any]  # The same actions, as `Spaces.decode` takes them.
    memory: Floats | None


class Policy(MaskedPolicy):
    """Its state is the memory of a network that has one. `epsilon` and `greedy` apply when it explores."""

    def __init__(
        self, model: Model, inference: Inference, epsilon: float = 0.0, greedy: bool = False
    ) -> None:
        self.inference, self.epsilon, self._greedy = inference, float(epsilon), greedy
        self._layout, self._is_one_choice = model.spaces.layout, isinstance(model.spaces.action, Discrete)
        self._memory_width = memory_width(model)

    @classmethod
    def of(cls, model: Model, device: str = "cpu", threads: int | None = None) -> "Policy":
        return cls(model, make_inference(model, device, threads))

    def blank_memory(self, episodes: int) -> Floats | None:
        return np.zeros((episodes, self._memory_width), np.float32) if self._memory_width else None

    def act(
        self,
        observations: NDArray[Any],
        state: Any,
        rng: np.random.Generator | None,
        masks: Masks | None = None,
    ) -> PolicyOutput:
        if rng is not None:
            drawn = self.sample(observations, state, rng, masks)
            return PolicyOutput(drawn.for_envs, drawn.log_probs, drawn.memory)
        outputs, _, memory = self._evaluate(observations, state)
        if masks is not None:
            outputs = self._layout.masked(outputs, masks)
        return PolicyOutput(outputs.argmax(1) if self._is_one_choice else outputs, state=memory)

    def sample(
        self, observations: NDArray[Any], memory: Floats | None, rng: np.random.Generator, masks: Masks | None
    ) -> Sample:
        outputs, log_std, memory = self._evaluate(observations, memory)
        layout, count = self._layout, len(outputs)
        choices = len(layout.components) - layout.numbers
        actions, log_probs, rows = distributions.sample(
            layout.components,
            np.ascontiguousarray(outputs),
            log_std,
            distributions.NO_MASKS if masks is None else masks,
            rng.random((count, choices)) if choices else _NO_NOISE,
            rng.standard_normal((count, layout.numbers)) if layout.numbers else _NO_NOISE,
            self.epsilon,
            self._greedy,
        )
        return Sample(
            actions, log_probs, actions[:, 0].astype(np.int64) if self._is_one_choice else rows, memory
        )

    def probabilities(self, observations: NDArray[Any], memory: Floats | None, masks: Masks | None) -> Floats:
        """Return the chances [B, actions] of Discrete actions."""
        logits = self._evaluate(observations, memory)[0].astype(np.float64)
        logits = logits if masks is None else np.where(masks, logits, -np.inf)
        weights = np.exp(logits - logits.max(1, keepdims=True))
        return weights / weights.sum(1, keepdims=True)

    def _evaluate(self, observations: NDArray[Any], memory: Floats | None) -> tuple[Floats, Floats, Any]:
        inputs = np.ascontiguousarray(observations)
        if not self._memory_width:
            outputs, log_std = self.inference.submit(inputs).result()
            return outputs, log_std, None
        memory = self.blank_memory(len(inputs)) if memory is None else memory
        outputs, log_std, memory = self.inference.submit(with_memory(inputs, memory)).result()
        return outputs, log_std, memory.copy()  # A GPU's graph would write over it.


def make_inference(
    model: Model, device: str, threads: int | None, *, for_training: bool = False
) -> Inference:
    """Return what works out a model's policy in this process. Without `threads`, torch is left as it is."""
    if compiled.suits(model, device, threads):
        return compiled.CompiledNetwork(model)
    from hpcrl.rl.on_policy.networks.acting import TorchActing

    return TorchActing(model, device, threads, for_training=for_training)


def memory_width(model: Model) -> int:
    weight = model.weights.get("memory.from_memory.weight")
    return 0 if weight is None else weight.shape[1]


def with_memory(observations: NDArray[Any], memory: Any) -> NDArray[np.uint8]:
    """Return each memory and its observation as one row of bytes, since an `Inference` has one input."""
    return np.hstack([memory.view(np.uint8), observations.reshape(len(memory), -1).view(np.uint8)])


def batch_shapes(model: Model, envs: int) -> BatchShapes:
    """Return what an actor with so many environments asks of the inference role."""
    spaces, width = model.spaces, memory_width(model)
    outputs = (spaces.outputs,), (spaces.layout.numbers,)
    if not width:
        return BatchShapes(1, envs, spaces.input_shape, spaces.input_type, outputs)
    size = 4 * width + math.prod(spaces.input_shape) * np.dtype(spaces.input_type).itemsize
    return BatchShapes(1, envs, (size,), np.uint8, (*outputs, (width,)))
