"""The trained policies of several agents, for `hpcrl.load` and for evaluations."""

from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import NDArray

from hpcrl.actor_critic.config import ActorCriticConfig
from hpcrl.actor_critic.multi_agent.envs import make_game, make_joint_env
from hpcrl.actor_critic.multi_agent.policies import Assignment, Policies
from hpcrl.envs.masks import LatestMasks, Masks, as_masks
from hpcrl.envs.multi_agent.game import mask_in, seen_part
from hpcrl.envs.simulators.current import new_folder
from hpcrl.envs.simulators.ranks import own_communicator
from hpcrl.envs.variant import SOLVER_ID
from hpcrl.rl.model import Model
from hpcrl.runtime.comm.group import Group
from hpcrl.runtime.errors import UsageError, suggestion


class MultiAgent:
    """Plays for any of an environment's agents, one episode at a time, with a memory for each.

    It is greedy, unless `selfplay.mixed` has it draw its actions.
    """

    def __init__(self, config: ActorCriticConfig, model: Model, device: str, threads: int | None) -> None:
        self._env, self._samples = config.env, config.selfplay.mixed
        self._assignment, self.policies = Assignment(model), Policies(model, device, threads)
        self.agents = self._assignment.names
        self._numbers = {name: number for number, name in enumerate(self.agents)}
        self._latest_masks, self._rng = LatestMasks(), np.random.default_rng()
        self.masked_policies: set[int] = set()  # Those that have been given a mask.
        self._memories: dict[int, Any] = {}

    def make_env(self, **options: Any) -> Any:
        """Return the PettingZoo environment: the parallel one, where there is one.

        `options` are laid over `env.options`.
        """
        if self._env.id == SOLVER_ID:
            return make_joint_env(self._env, **options)  # It says why there is none.
        if self._env.ranks:  # A copy of this process alone.
            options = {"comm": own_communicator(Group())} | options
        if self._env.workdir:
            options = {"workdir": new_folder()} | options
        from hpcrl.envs.multi_agent.wrappers import followed

        env = make_game(self._env, **options).env
        return followed(env, self._latest_masks, lambda name: self.forget(self._numbers.get(str(name), -1)))

    def reset(self, seed: int | None = None) -> None:
        """Forget the last episode. Call this before each. A `seed` makes drawn actions repeat."""
        self._memories.clear()
        if seed is not None:
            self._rng = np.random.default_rng([seed, 1])  # Apart from an environment's with that seed.

    def act(self, observation: Any, mask: Any = None, *, agent: Any = None) -> Any:
        """Return an agent's action, among those for which `mask` is true.

        Without a `mask`, it takes the one in the observation, or the one that came with it in `make_env`.
        """
        number = self._number(agent)
        return self.choose(number, observation, self._mask(number, observation, mask))

    def action_probabilities(self, observation: Any, mask: Any = None, *, agent: Any = None) -> NDArray[Any]:
        """Return the policy's chance of each Discrete action. It leaves the agent's memory as it is."""
        number = self._number(agent)
        policy = self._assignment.policy_of[number]
        if not isinstance(actions := self._assignment.inputs[policy].spaces.action, Discrete):
            raise UsageError(f"action_probabilities needs Discrete actions, and {agent}'s are {actions}.")
        inputs, masks = self._inputs(number, observation, self._mask(number, observation, mask))
        return self.policies.each[policy].probabilities(inputs, self._memories.get(number), masks)[0]

    def choose(self, agent: int, observation: Any, mask: Any) -> Any:
        """Do what `act` does, for an agent by its number and with no mask but this one."""
        policy, rng = self._assignment.policy_of[agent], self._rng if self._samples else None
        inputs, masks = self._inputs(agent, observation, mask)
        if masks is not None:
            self.masked_policies.add(policy)
        actions, _, self._memories[agent] = self.policies.each[policy].act(
            inputs, self._memories.get(agent), rng, masks
        )
        return self._assignment.inputs[policy].spaces.decode(actions)[0]

    def forget(self, agent: int) -> None:
        """Clear the memory of an agent that has left, as training does."""
        self._memories.pop(agent, None)

    def _number(self, agent: Any) -> int:
        if agent is None:
            raise UsageError(f"this model plays several agents. Say which, as in agent={self.agents[0]!r}.")
        if str(agent) in self._numbers:
            return self._numbers[str(agent)]
        first, *others = self._assignment.inputs
        if others or first.has_ids:
            raise UsageError(f"the model has no agent {agent!r}. {suggestion(str(agent), self.agents)}")
        # A lone policy without ids serves any number of agents.
        self._assignment.policy_of = [*self._assignment.policy_of, 0]
        return self._numbers.setdefault(str(agent), len(self._numbers))

    def _mask(self, agent: int, observation: Any, given: Any) -> Any:
        if given is not None or not self._env.masks:
            return given
        spaces = self._assignment.inputs[self._assignment.policy_of[agent]].spaces
        if (mask := mask_in(observation)) is not None:
            return mask
        if not spaces.layout.mask_size:
            return None
        if (masks := self._latest_masks.find(observation, spaces.layout, self._name(agent))) is not None:
            return masks[0]
        if not spaces.masked:
            return None
        raise UsageError(
            "this model was trained with action masks, and would take forbidden actions without one. Call "
            'agent.act(observation, mask=info["action_mask"], agent=name), or give it the observation that '
            "the environment of agent.make_env() has just returned."
        )

    def _name(self, agent: int) -> str:
        return list(self._numbers)[agent]

    def _inputs(self, agent: int, observation: Any, mask: Any) -> tuple[NDArray[Any], Masks | None]:
        inputs = self._assignment.inputs[self._assignment.policy_of[agent]]
        try:
            batch = inputs.spaces.encode([seen_part(observation, inputs.spaces.observation)])
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise UsageError(
                f"the observation does not fit {self._name(agent)}'s policy ({error}). "
                "Play in agent.make_env()."
            ) from error
        masks = None if mask is None else as_masks([mask], inputs.spaces.layout, "the caller")
        return inputs.of(batch, [agent]), masks
