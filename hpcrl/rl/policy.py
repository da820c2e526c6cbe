"""What every application's way of choosing actions has in common, and the agent that users are given."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import gymnasium
import numpy as np
from numpy.typing import NDArray

from hpcrl.envs import construction
from hpcrl.envs.spaces import Codec, Spaces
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


@dataclass(frozen=True)
class FunctionPolicy:
    """A deterministic policy with no memory: `function` maps observations [B, ...] to actions [B, ...]."""

    function: Callable[[NDArray[Any]], NDArray[Any]]

    def act(self, observations: NDArray[Any], state: Any, rng: np.random.Generator | None) -> PolicyOutput:
        return PolicyOutput(self.function(observations))


class Agent:
    """A policy that plays one episode at a time, on an environment's own observations and actions."""

    def __init__(
        self, policy: Policy, spaces: Codec, make_env: Callable[..., gymnasium.Env[Any, Any]]
    ) -> None:
        self.policy, self.spaces, self._make_env = policy, spaces, make_env
        self._state: Any = None

    @classmethod
    def of_model(cls, saved: SavedModel, make_policy: Callable[[Any], Policy]) -> "Agent":
        """Return the agent of a model with `weights` and `spaces`, whose settings are like `EnvSettings`."""
        env = saved.settings["env"]
        make_env = functools.partial(construction.make_env, env["id"], **env["options"])
        return cls(make_policy(saved.model["weights"]), Spaces.from_tree(saved.model["spaces"]), make_env)

    def make_env(self, **options: Any) -> gymnasium.Env[Any, Any]:
        """Return the environment, wrapped as in training, with true rewards.

        `options` are laid over `env.options`.
        """
        return self._make_env(**options)

    def reset(self) -> None:
        """Forget the last episode. Call this before each."""
        self._state = None

    def act(self, observation: Any) -> Any:
        """Return the greedy action."""
        try:
            batch = self.spaces.encode([observation])
        except (KeyError, IndexError, TypeError, ValueError, AssertionError) as error:
            raise UsageError(
                f"the observation does not fit the model ({error}). Play in agent.make_env()."
            ) from error
        actions, _, self._state = self.policy.act(batch, self._state, None)
        return self.spaces.decode(actions)[0]
