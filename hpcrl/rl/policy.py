"""What every application's way of choosing actions has in common, and the agent that users are given."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import gymnasium
import numpy as np
from numpy.typing import NDArray

from hpcrl.envs import construction
from hpcrl.envs.batch import EnvBatch
from hpcrl.envs.closing import closing_on_error
from hpcrl.envs.masks import MASK_KEY, LatestMasks, Masks, as_masks, takes_masks
from hpcrl.envs.spaces import Spaces
from hpcrl.envs.variant import REGISTERED
from hpcrl.envs.wrappers import unflattened_spaces
from hpcrl.runtime import catalogue
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.runner.resolve import over_saved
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

    spaces: the model's. If they are `masked`, it has never learnt to avoid what masks forbid, and needs one.
    masked: it keeps to a mask that it finds in an observation, or that `make_env`'s environment gave with it.
    stacked: an observation has several frames, so a mask in it is not one.

    The `eval` command also reads these, where an application gives them:

    make_envs: returns environments for a number of episodes, and may return fewer. By default they are an
        `EnvList` of `make_env`'s.
    episodes: how many it plays, unless the user says.
    seeds: returns the seeds of a number of episodes. By default they are `episode_seeds`.
    """

    def __init__(
        self,
        policy: Policy,
        spaces: Spaces,
        make_env: Callable[..., gymnasium.Env[Any, Any]],
        *,
        masked: bool = False,
        stacked: bool = False,
        make_envs: Callable[[int], EnvBatch] | None = None,
        episodes: int | None = None,
        seeds: Callable[[int], Sequence[int]] | None = None,
    ) -> None:
        self.policy, self.spaces, self._make_env = policy, spaces, make_env
        self.make_envs, self.episodes, self.seeds = make_envs, episodes, seeds
        self.masked = masked and takes_masks(spaces.action)
        self._latest_masks, self._is_stacked = LatestMasks(), stacked
        self._state: Any = None

    @classmethod
    def of_model(cls, saved: SavedModel, make_policy: Callable[[Any], Policy]) -> "Agent":
        """Return the agent of a model with `weights` and `spaces`, whose settings are like `EnvSettings`."""
        app = catalogue.find(saved.app)
        assert app
        env = over_saved(app.config, saved.settings, {}).env  # type: ignore[attr-defined]
        variant = getattr(env, "variant", REGISTERED)
        make_env = functools.partial(construction.make_task, env.id, variant, **env.options)
        return cls(make_policy(saved.model["weights"]), Spaces.from_tree(saved.model["spaces"]), make_env)

    def make_env(self, **options: Any) -> gymnasium.Env[Any, Any]:
        """Return the environment, wrapped as in training, with true rewards.

        `options` are laid over `env.options`.
        """
        env = self._make_env(**options)
        if whole := unflattened_spaces(env):  # Once flat, parts that have changed places would go unnoticed.
            with closing_on_error(env):
                self.spaces.require_same(whole, source="the model", fix="Check the environment's options.")
        return self._latest_masks.follow(env) if self.masked else env

    def reset(self) -> None:
        """Forget the last episode. Call this before each."""
        self._state = None

    def act(self, observation: Any, mask: Any = None) -> Any:
        """Return the greedy action, among those for which `mask` is true.

        Without a `mask`, it takes the one in the observation, or the one that came with it in `make_env`.
        """
        try:
            batch, own_mask = self.spaces.encode([observation]), self._mask_in(observation)
        except (KeyError, IndexError, TypeError, ValueError, AssertionError) as error:
            raise UsageError(
                f"the observation does not fit the model ({error}). Play in agent.make_env()."
            ) from error
        masks = self._masks(observation, own_mask if mask is None and self.masked else mask)
        if masks is None:
            actions, _, self._state = self.policy.act(batch, self._state, None)
        else:
            assert isinstance(self.policy, MaskedPolicy)
            actions, _, self._state = self.policy.act(batch, self._state, None, masks)
        return self.spaces.decode(actions)[0]

    def _masks(self, observation: Any, mask: Any) -> Masks | None:
        """Return the given mask as a batch, or else the one that the environment gave."""
        can_mask = isinstance(self.policy, MaskedPolicy)
        if mask is not None and not can_mask:
            raise UsageError("this agent takes no action mask. Leave it out.")
        if mask is not None:
            return as_masks([mask], self.spaces.layout, "the caller")
        masks = self._latest_masks.find(observation, self.spaces.layout) if can_mask else None
        if masks is None and self.masked and self.spaces.masked:
            raise UsageError(
                "this model was trained with action masks, and would take forbidden actions without one. "
                'Call agent.act(observation, mask=info["action_mask"]), or give it the observation that the '
                "environment of agent.make_env() has just returned."
            )
        return masks

    def _mask_in(self, observation: Any) -> Any:
        """Return the mask that is part of an observation, which may be flat, or else None."""
        if self._is_stacked:
            return None
        space = self.spaces.observation
        has_mask = isinstance(space, gymnasium.spaces.Dict) and MASK_KEY in space.spaces
        if has_mask and isinstance(observation, np.ndarray):
            observation = gymnasium.spaces.unflatten(space, observation)
        return observation.get(MASK_KEY) if isinstance(observation, Mapping) else None
