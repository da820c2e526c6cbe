"""A model: its spaces, its weights and any image encoder, and the policy that acts with them."""

import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box, flatdim
from numpy.typing import NDArray

from hpcrl.envs import spaces
from hpcrl.robot import ppo, sac
from hpcrl.robot.config import RobotConfig
from hpcrl.robot.networks import Backend, Dense, Parameters, Weights, named
from hpcrl.robot.wrappers import Env
from hpcrl.runtime import seeds
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.memory import require_memory
from hpcrl.runtime.store.storage import Tree

Floats = NDArray[np.float32]

SMALLEST_DEVIATION = 0.05  # An input that hardly moved before the first update may do so later.


@dataclass(frozen=True)
class Model:
    observation_space: spaces.Space
    action_space: Box
    weights: Weights
    encoder: Tree | None

    @classmethod
    def new(cls, env: Env, config: RobotConfig, encoder: Tree | None) -> "Model":
        """Return the same weights on every rank. The config must have its recipe."""
        assert isinstance(env.action_space, Box) and config.sac.hidden
        observation_space = spaces.rebuild(spaces.describe(env.observation_space, bounds=False))
        inputs, actions, name = flatdim(observation_space), flatdim(env.action_space), config.algorithm.name
        hidden, batch = (
            (config.sac.hidden, config.sac.batch) if name == "sac" else (config.ppo.hidden, config.ppo.batch)
        )
        numbers = np.dot([inputs, *hidden[:-1]], hidden) * 24 + (inputs + sum(hidden)) * batch * 12
        require_memory(4 * float(numbers), f"{name}.hidden={hidden} with {name}.batch={batch}", shared=True)
        initial_weights = sac.initial_weights if name == "sac" else ppo.initial_weights
        weights = initial_weights(inputs, actions, hidden, seeds.stream(config.run.seed, "weights"))
        weights |= {"input.shift": np.zeros(inputs, np.float32), "input.scale": np.ones(inputs, np.float32)}
        return cls(observation_space, env.action_space, weights, encoder)

    @classmethod
    def from_tree(cls, tree: Tree) -> "Model":
        observation_space, action_space = (
            spaces.rebuild(json.loads(tree[name])) for name in ("observations", "actions")
        )
        assert isinstance(action_space, Box)
        return cls(observation_space, action_space, tree["weights"], tree["encoder"])

    def tree(self) -> Tree:
        return {**_described(self), "weights": self.weights, "encoder": self.encoder}

    def with_weights(self, weights: Weights) -> "Model":
        return replace(self, weights=self.weights | weights)

    def require_spaces_of(self, other: "Env | Model", *, source: str, fix: str) -> None:
        for (name, mine), theirs in zip(_described(self).items(), _described(other).values(), strict=True):
            if mine != theirs:
                raise UsageError(
                    f"{source} was trained with the {name} {mine}, and these are {theirs}. {fix}"
                )

    def require_shapes_of(self, other: "Model", *, source: str, fix: str) -> None:
        self.require_spaces_of(other, source=source, fix=fix)
        mine, theirs = (
            {name: array.shape for name, array in model.weights.items() if name != "log_alpha"}
            for model in (self, other)
        )
        if mine != theirs:
            raise UsageError(f"{source} has another algorithm.name or other hidden layers. {fix}")


def standardisation(observations: Floats) -> Weights:
    """Return the weights that give these observations [N, inputs] mean 0 and deviation 1."""
    deviations = observations.std(0, dtype=np.float64).clip(min=SMALLEST_DEVIATION)
    shift = observations.mean(0, dtype=np.float64)
    return {"input.shift": shift.astype(np.float32), "input.scale": (1 / deviations).astype(np.float32)}


def network_inputs(observations: Floats, weights: Weights) -> Floats:
    """From [..., N, inputs] to the columns [..., inputs, N] that the networks take."""
    return np.ascontiguousarray(((observations - weights["input.shift"]) * weights["input.scale"]).mT)


def is_ppo(weights: Weights) -> bool:
    return "log_std" in weights


class Policy:
    """From flat observations [N, inputs] to actions [N, actions] in units where the bounds are -1 and 1."""

    def __init__(self, weights: Weights) -> None:
        self._weights, self._gaussian = weights, is_ppo(weights)
        parameters = Parameters(Backend(), named(weights, "policy."))
        self._network = Dense(parameters, "policy", "tanh" if self._gaussian else "relu")

    def best(self, observations: Floats) -> Floats:
        outputs = self._outputs(observations)
        return (outputs if self._gaussian else np.tanh(outputs[: len(outputs) // 2])).T

    def sample(self, observations: Floats, rng: np.random.Generator) -> Floats:
        outputs = self._outputs(observations)
        size = len(outputs) if self._gaussian else len(outputs) // 2
        noise: Any = rng.standard_normal((size, len(observations)), np.float32)
        if self._gaussian:
            return (outputs + np.exp(self._weights["log_std"]) * noise).T
        return sac.squashed_sample(np, outputs, noise).actions.T

    def _outputs(self, observations: Floats) -> Floats:
        return self._network.forward(network_inputs(observations, self._weights))[0]


class Player:
    """From one observation of an environment to its deterministic action."""

    def __init__(self, model: Model) -> None:
        self._flatten, self._decode = (
            spaces.encoder(model.observation_space),
            spaces.decoder(model.action_space),
        )
        self._policy, self._inputs = Policy(model.weights), flatdim(model.observation_space)

    def __call__(self, observation: Any) -> Any:
        row = np.asarray(self._flatten(observation), np.float32).reshape(1, self._inputs)
        return self._decode(self._policy.best(row))[0]


def _described(holder: Env | Model) -> dict[str, str]:
    return {
        "observations": json.dumps(spaces.describe(holder.observation_space, bounds=False)),
        "actions": json.dumps(spaces.describe(holder.action_space, bounds=True)),
    }
