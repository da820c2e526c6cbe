"""A model of several agents: which policy each has, and what its network is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from hpcrl.envs.spaces import Spaces
from hpcrl.nn.arrays import Weights
from hpcrl.rl.model import Model, joined, split
from hpcrl.rl.on_policy.policy import Policy, make_inference


@dataclass(frozen=True)
class Inputs:
    """A policy's inputs: an agent's observation, then its one-hot number, and then the state for the critic.

    spaces: its agents' own.
    members: their numbers in the game.
    """

    spaces: Spaces
    members: Sequence[int]
    has_ids: bool
    state_size: int

    @property
    def ids(self) -> int:
        return len(self.members) if self.has_ids else 0

    @property
    def network_spaces(self) -> Spaces:
        if not (more := self.ids + self.state_size):
            return self.spaces
        return replace(self.spaces, observation=Box(-np.inf, np.inf, (self.spaces.parts[0].size + more,)))

    def of(self, observations: NDArray[Any], agents: Sequence[int], states: Any = None) -> NDArray[Any]:
        """Return the inputs for encoded observations [B, ...]. Acting needs no `states` [B, state_size]."""
        if not (more := self.ids + self.state_size):
            return observations
        count, size = observations.shape
        inputs = np.zeros((count, size + more), np.float32)
        inputs[:, :size] = observations
        if self.has_ids:
            inputs[np.arange(count), size + np.searchsorted(self.members, agents)] = 1
        if states is not None:
            inputs[:, size + self.ids :] = states
        return inputs


class Assignment:
    """Reads a model of several agents. Its tasks are the policies, whose numbers begin their arrays' names.

    Its architecture has the `agents`, each one's `policy`, and each policy's `networks` and `has_ids`.
    """

    def __init__(self, model: Model) -> None:
        self.model, record = model, model.architecture
        self.names: list[str] = record["agents"]
        self.policy_of: list[int] = record["policy"]
        self.inputs = [
            Inputs(spaces, members(self.policy_of, number), has_ids, network["state_size"])
            for number, (spaces, has_ids, network) in enumerate(
                zip(model.tasks, record["has_ids"], record["networks"], strict=True)
            )
        ]

    def models(self) -> list[Model]:
        """Return each policy's network as a model of its own."""
        networks = self.model.architecture["networks"]
        return [
            Model([inputs.network_spaces], networks[number], **split(arrays_of(self.model.arrays, number)))
            for number, inputs in enumerate(self.inputs)
        ]


class Policies:
    """A model's networks, ready to act."""

    def __init__(self, model: Model, device: str, threads: int | None, *, for_training: bool = False) -> None:
        self.each = [
            Policy(one, make_inference(one, device, threads, for_training=for_training))
            for one in Assignment(model).models()
        ]

    def load(self, arrays: Weights) -> None:
        for number, policy in enumerate(self.each):
            policy.inference.load(arrays_of(arrays, number))


def has_several_agents(model: Model) -> bool:
    return "agents" in model.architecture


def members(policy_of: Sequence[int], policy: int) -> list[int]:
    return [agent for agent, own in enumerate(policy_of) if own == policy]


def arrays_of(arrays: Weights, policy: int) -> Weights:
    """Return one policy's arrays, by the names that its network has for them."""
    prefix = f"{policy}."

    def own(part: Mapping[str, NDArray[Any]]) -> Weights:
        return {name.removeprefix(prefix): array for name, array in part.items() if name.startswith(prefix)}

    return joined(*map(own, split(arrays).values()))


def all_arrays(by_policy: Sequence[Weights]) -> Weights:
    """Return the arrays of all policies in one dictionary."""
    parts = [split(arrays) for arrays in by_policy]
    weights, normalisation = (
        {f"{number}.{name}": array for number, one in enumerate(parts) for name, array in one[kind].items()}
        for kind in ("weights", "normalisation")
    )
    return joined(weights, normalisation)
