"""A simulator's agents, which share a policy. Its copies are played as a single agent's are."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcrl.actor_critic.config import NO_COMPETITION, ActorCriticConfig, EnvSettings
from hpcrl.actor_critic.envs import eval_episodes
from hpcrl.actor_critic.multi_agent.envs import agents_of, make_joint_env
from hpcrl.actor_critic.multi_agent.model import fitted
from hpcrl.actor_critic.multi_agent.policies import Assignment, Inputs, Policies
from hpcrl.actor_critic.multi_agent.training import PoliciesTraining
from hpcrl.envs.batch import EnvList
from hpcrl.envs.closing import closing
from hpcrl.envs.masks import Masks
from hpcrl.envs.multi_agent.joint import REWARDS_KEY
from hpcrl.envs.multi_agent.survey import has_constant_sum
from hpcrl.envs.spaces import Spaces
from hpcrl.nn.arrays import Floats, Weights
from hpcrl.rl.asynchronous.protocol import Fragment
from hpcrl.rl.asynchronous.worker import Method, Worker
from hpcrl.rl.model import Model
from hpcrl.rl.on_policy.policy import Sample
from hpcrl.rl.on_policy.roles.asynchronous import AsynchronousTrainer
from hpcrl.rl.on_policy.roles.protocol import PolicyUpdate, first_version
from hpcrl.rl.on_policy.setup import Setup
from hpcrl.rl.policy import Agent, MaskedPolicy, PolicyOutput
from hpcrl.runtime.errors import UsageError, say
from hpcrl.runtime.job import Job
from hpcrl.runtime.store.models import SavedModel

CHECKED_REWARDS = 50


class JointPolicy(MaskedPolicy):
    """Acts for all A agents of B copies, whose observations, actions and masks lie side by side in a row."""

    def __init__(self, model: Model, device: str, threads: int | None) -> None:
        self.policies, (self._inputs,) = Policies(model, device, threads), Assignment(model).inputs
        (self._policy,), self._agents = self.policies.each, len(self._inputs.members)

    def blank_memory(self) -> Floats | None:
        memory = self._policy.blank_memory(self._agents)
        return None if memory is None else memory[None]

    def act(
        self, observations: NDArray[Any], state: Any, rng: Any, masks: Masks | None = None
    ) -> PolicyOutput:
        inputs, memory, masks = self._by_agent(observations, state, masks)
        actions, _, memory = self._policy.act(inputs, memory, rng, masks)
        return PolicyOutput(self._rows(actions), state=self._by_copy(memory))

    def sample(self, observations: NDArray[Any], memory: Any, rng: Any, masks: Masks | None) -> Sample:
        inputs, memory, masks = self._by_agent(observations, memory, masks)
        actions, log_probs, for_envs, memory = self._policy.sample(inputs, memory, rng, masks)
        return Sample(
            self._by_copy(actions), self._by_copy(log_probs), self._rows(for_envs), self._by_copy(memory)
        )

    def _by_agent(self, observations: NDArray[Any], memory: Any, masks: Any) -> tuple[Any, Any, Any]:
        count = len(observations) * self._agents
        memory, masks = (None if one is None else one.reshape(count, -1) for one in (memory, masks))
        return agents_inputs(self._inputs, observations), memory, masks

    def _by_copy(self, values: Any) -> Any:
        return None if values is None else values.reshape(-1, self._agents, *values.shape[1:])

    def _rows(self, actions: NDArray[Any]) -> NDArray[Any]:
        width = self._inputs.spaces.outputs
        if actions.ndim == 1:
            actions = (actions[:, None] == np.arange(width)).astype(np.float32)
        return actions.reshape(-1, self._agents * width)


def agents_inputs(inputs: Inputs, observations: NDArray[Any]) -> NDArray[Any]:
    """Return the network's inputs [B * A, ...] for the flat observations of B copies."""
    spaces = inputs.spaces
    own = observations.reshape(-1, *spaces.input_shape).astype(spaces.input_type, copy=False)
    return inputs.of(own, list(inputs.members) * (len(own) // len(inputs.members)))


class SimulatorTrainer(AsynchronousTrainer):
    """Each agent's steps make rollouts of their own."""

    def __init__(self, job: Job, setup: Setup) -> None:
        super().__init__(job, setup)
        (self._inputs,) = Assignment(setup.model).inputs
        self._first_rewards: list[NDArray[Any]] = []  # Of the steps that paid any.
        say(f"The simulator's {len(self._inputs.members)} agents have one policy, and cooperate.")

    def _make_training(self, saved: Mapping[str, Any] | None) -> PoliciesTraining:
        return PoliciesTraining(self._job, self._setup, self._share, saved)

    def _take_in(self, copy: int, fragment: Fragment) -> None:
        if len(self._first_rewards) < CHECKED_REWARDS:
            self._require_cooperation(fragment[REWARDS_KEY][:, 0])
        agents = split_fragment(self._inputs, fragment)
        for agent, own in enumerate(agents):
            self._ready += self._cutter.add(copy * len(agents) + agent, own)
        self._job.advance(steps=fragment["rewards"].size)

    def _require_cooperation(self, rewards: NDArray[Any]) -> None:
        """A slow simulator cannot spare the random play that finds teams, so training's first steps tell."""
        self._first_rewards += list(rewards[rewards.any(1)])
        if len(self._first_rewards) >= CHECKED_REWARDS and has_constant_sum(np.array(self._first_rewards).T):
            raise UsageError(
                f"what one of {self._setup.config.env.id}'s agents gains, the others lose, so their mean "
                f"return says nothing. {NO_COMPETITION}."
            )


def split_fragment(inputs: Inputs, fragment: Fragment) -> list[Fragment]:
    """Return a fragment for each agent."""
    steps, agents = len(fragment["rewards"]), len(inputs.members)
    own: Fragment = {
        name: fragment[name][:, 0] for name in ("actions", "log_probs", "memory") if name in fragment
    }
    for name in "observations", "next_observations":
        batch = agents_inputs(inputs, fragment[name])
        own[name] = batch.reshape(steps, agents, *batch.shape[1:])
    if "masks" in fragment:
        own["masks"] = fragment["masks"].reshape(steps, agents, -1)
    # Where the mean was clipped or became a failure's penalty, every agent gets that.
    rewards, shared = fragment[REWARDS_KEY][:, 0], fragment["rewards"]
    is_kept = rewards.mean(1, keepdims=True).astype(np.float32) == shared
    own["rewards"] = np.where(is_kept, rewards, shared).astype(np.float32)
    common = {name: fragment[name] for name in ("terminated", "truncated", "ages", "versions")}
    return [
        common | {name: column[:, agent, None] for name, column in own.items()} for agent in range(agents)
    ]


class _Explorer:
    def __init__(self, job: Job, model: Model) -> None:
        self._job, self._policy = job, JointPolicy(model, job.device, job.threads)
        self.version = first_version(job)
        self.sample, self.blank_memory = self._policy.sample, self._policy.blank_memory

    def follow_weights(self) -> None:
        if update := self._job.newest(PolicyUpdate):
            self._policy.policies.load(update.weights)
            self.version = update.version


def make_worker(job: Job, setup: Setup) -> Worker:
    env, greedy = setup.config.env, JointPolicy(setup.model, job.device, job.threads)
    spaces, agents = _joint_spaces(env), len(Assignment(setup.model).names)

    def with_weights(arrays: Weights) -> JointPolicy:
        greedy.policies.load(arrays)
        return greedy

    def rewards(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
        return {REWARDS_KEY: np.array([after.get(REWARDS_KEY, np.zeros(agents))])}

    def make_env() -> EnvList:
        return EnvList(env.id, functools.partial(make_joint_env, env), 1, spaces, masked=env.masks)

    explorer, discount = _Explorer(job, setup.model), setup.learning.discount
    method = Method(make_env, explorer, with_weights, discount, setup.actor.games or 1, more_columns=rewards)
    return Worker(job, setup.config, method)


def joint_agent(config: ActorCriticConfig, saved: SavedModel) -> Agent:
    """Return an agent that acts for all of a simulator's, as `eval` needs it."""
    env, fix = config.env, "Check the simulator's options."
    if not (agents := agents_of(env)):
        raise UsageError(f"{saved.path} was trained for several agents, and this simulator has one. {fix}")
    model = fitted(Model.from_tree(saved.model), agents, source=str(saved.path), fix=fix)
    policy, make_env = JointPolicy(model, saved.device, saved.threads), functools.partial(make_joint_env, env)
    return Agent(policy, _joint_spaces(env), make_env, masked=env.masks, episodes=eval_episodes(config))


def _joint_spaces(env: EnvSettings) -> Spaces:
    with closing(make_joint_env(env)) as joint:
        return Spaces.of(joint)
