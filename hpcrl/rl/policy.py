"""What every application's way of choosing actions has in common, and the agent that users are given."""

import functools
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import gymnasium
import numpy as np
from numpy.typing import NDArray

from hpcrl.envs import construction
from hpcrl.envs.masks import MASK_KEY, Masks, as_masks, takes_masks
from hpcrl.envs.spaces import Codec, Spaces, rebuild
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.store.models import SavedModel


class PolicyOutput(NamedTuple):
    actions: NDArray[Any]  # [B, ...], as `Spaces.decode` takes them
    log_probs: NDArray[np.floating] | None = None  # [B], where the actions were drawn and a learner needs it
    state: Any = None


class Policy(Protocol):
    def act(self, observations: NDArray[Any], state: Any, rng: np.random.Generator | None) -> PolicyOutput:
        """Choose an action for each of B episodes.

        observations: [B, ...], as `Spaces.encode` gives them.
        state: what the last call returned, or None as the episodes begin. It is the policy's memory, and
            `state[rows]` must give that of some of the episodes, as it does for an array [B, ...].
        rng: explore with it, or without one take the greedy actions.
        """


class MaskedPolicy:
    """The base of a `Policy` that can keep to action masks."""

    def act(
        self,
        observations: NDArray[Any],
        state: Any,
        rng: np.random.Generator | None,
        masks: Masks | None = None,
    ) -> PolicyOutput:
        raise NotImplementedError


@dataclass(frozen=True)
class FunctionPolicy:
    """A deterministic policy with no memory: `function` maps observations [B, ...] to actions [B, ...]."""

    function: Callable[[NDArray[Any]], NDArray[Any]]

    def act(self, observations: NDArray[Any], state: Any, rng: np.random.Generator | None) -> PolicyOutput:
        return PolicyOutput(self.function(observations))


class Agent:
    """A policy that plays one episode at a time, on an environment's own observations and actions.

    unflattened: the `envs.wrappers.unflattened_space` of the model, whose observations it takes too.
    masked: it keeps to a mask that it finds in an observation.
    """

    def __init__(
        self,
        policy: Policy,
        spaces: Codec,
        make_env: Callable[..., gymnasium.Env[Any, Any]],
        *,
        unflattened: str | None = None,
        masked: bool = False,
    ) -> None:
        self.policy, self.spaces, self._make_env = policy, spaces, make_env
        self.masked = masked and takes_masks(spaces.action)
        self._unflattened = rebuild(json.loads(unflattened)) if unflattened else None
        self._state: Any = None

    @classmethod
    def of_model(cls, saved: SavedModel, make_policy: Callable[[Any], Policy]) -> "Agent":
        """Return the agent of a model with `weights` and `spaces`, whose settings are like `EnvSettings`."""
        env = saved.settings["env"]
        make_env = functools.partial(construction.make_task, env["id"], **env["options"])
        return cls(make_policy(saved.model["weights"]), Spaces.from_tree(saved.model["spaces"]), make_env)

    def make_env(self, **options: Any) -> gymnasium.Env[Any, Any]:
        """Return the environment, wrapped as in training, with true rewards.

        `options` are laid over `env.options`.
        """
        return self._make_env(**options)

    def reset(self) -> None:
        """Forget the last episode. Call this before each."""
        self._state = None

    def act(self, observation: Any, mask: Any = None) -> Any:
        """Return the greedy action, among those for which `mask` is true."""
        try:
            observation, own_mask = self._unpacked(observation)
            batch = self.spaces.encode([observation])
        except (KeyError, IndexError, TypeError, ValueError, AssertionError) as error:
            raise UsageError(
                f"the observation does not fit the model ({error}). Play in agent.make_env()."
            ) from error
        if mask is None and self.masked:
            mask = own_mask
        if mask is None:
            actions, _, self._state = self.policy.act(batch, self._state, None)
        elif isinstance(self.policy, MaskedPolicy):
            masks = as_masks([mask], self.spaces.action, "the caller")
            actions, _, self._state = self.policy.act(batch, self._state, None, masks)
        else:
            raise UsageError("this agent takes no action mask. Leave it out.")
        return self.spaces.decode(actions)[0]

    def _unpacked(self, observation: Any) -> tuple[Any, Any]:
        """Return the observation as the model takes it, and the mask in it or None."""
        parts, space = observation, self._unflattened
        is_flat = (
            space is not None and isinstance(observation, np.ndarray) and observation.shape != space.shape
        )
        if space is not None and not is_flat:
            observation = gymnasium.spaces.flatten(space, observation)
        elif isinstance(space, gymnasium.spaces.Dict) and MASK_KEY in space.spaces:
            parts = gymnasium.spaces.unflatten(space, observation)
        return observation, parts.get(MASK_KEY) if isinstance(parts, Mapping) else None
