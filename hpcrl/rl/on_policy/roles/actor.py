"""The actor role: collect rollouts with fresh enough weights, and send them to one trainer."""

import contextlib
from typing import Any

from hpcrl.envs.closing import closing_on_error
from hpcrl.rl.episodes import completed_returns, record_episodes
from hpcrl.rl.inference.client import InferenceClient
from hpcrl.rl.info import training_log
from hpcrl.rl.learning.penalty import FailurePenalty
from hpcrl.rl.learning.stagnation import StagnationWarning
from hpcrl.rl.on_policy.learning.learner import require_one_choice
from hpcrl.rl.on_policy.policy import Policy, batch_shapes, make_inference
from hpcrl.rl.on_policy.roles.protocol import ActorAssignment, PolicyUpdate, first_version
from hpcrl.rl.on_policy.rollouts import Rollout, RolloutCollector, require_memory_for
from hpcrl.rl.on_policy.setup import Setup
from hpcrl.rl.turns import until
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.job import Job
from hpcrl.runtime.store.budget import Counters
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import IDLE, Loop, Steps


def require_discrete_actions(setup: Setup) -> None:
    """Refuse the method and the ways of exploring that other actions lack."""
    spaces, actor = setup.model.spaces, setup.actor
    if setup.learning.method == "pqn":
        require_one_choice(spaces)
    if spaces.layout.numbers and (actor.greedy or actor.epsilon or actor.exploration_steps != 0):
        raise UsageError(
            "actor.greedy, actor.epsilon and actor.exploration_steps need discrete actions. Leave them out."
        )


def epsilon_at(job: Job, setup: Setup, version: int, batch_steps: int) -> float:
    """Return the chance of a uniform action. It goes by the version, and not by a rank's lagging counters."""
    spent = Counters(version * batch_steps, version, job.counters.seconds)
    return setup.actor.epsilon_after(spent.steps, spent.progress(setup.config.run))


class BaseActor:
    """An actor's side of the protocol. A subclass collects, and loads weights."""

    message: Any = Rollout

    def __init__(self, job: Job, setup: Setup) -> None:
        assert setup.actor.max_lag is not None
        self._job, self._setup, self._max_lag = job, setup, setup.actor.max_lag
        assignment = self._assignment = ActorAssignment.of(job, setup)
        self._trainer = assignment.trainer_of(job.index)
        self._number_stride = len(assignment.actors_of(self._trainer))
        self._update = PolicyUpdate(first_version(job), setup.model.arrays)  # The one that it acts by.
        self._number = assignment.first_number(job.index, self._update.version)
        for spaces in setup.model.tasks:
            require_memory_for(1, assignment.games, setup.actor.rollout, spaces)

    def state(self) -> Tree:
        return {"number": self._number, **vars(self._update)} if self._job.alone else {}

    def _resume_protocol(self) -> None:
        """After an exact resume, the messages that were under way still are."""
        if self._job.resumes_exactly:
            (state,) = self._job.saved()
            self._number = state["number"]
            self._load(PolicyUpdate(state["version"], state["weights"]))

    def _act(self) -> Loop:
        job = self._job
        while not job.stopping:
            version = self._follow_weights()
            if version is None or not self._may_collect(version):
                yield IDLE
                continue
            rollout = yield from self._collect(version)
            if not rollout:
                return
            job.send(rollout, "trainer", self._trainer)
            self._number += self._number_stride
            yield None

    def _may_collect(self, version: int) -> bool:
        last_batch = self._assignment.batch(self._trainer, version + self._max_lag)
        return self._number < last_batch.stop and self._job.has_room(self.message, "trainer", self._trainer)

    def _follow_weights(self) -> int | None:
        """Catch up with the newest weights, and return their version if there are any yet."""
        newest = self._job.newest(PolicyUpdate)
        for update in self._job.received(PolicyUpdate):  # Trainers either publish them or send them.
            newest = update
        if newest:
            self._load(newest)
        return self._update.version

    def _collect(self, version: int) -> Steps[Any]:
        """Return the next message, or None if the job stops first."""
        raise NotImplementedError

    def _load(self, update: PolicyUpdate) -> None:
        raise NotImplementedError


class Actor(BaseActor):
    """After a resume it begins new episodes, unless its vector environment can `save_games`."""

    def __init__(self, job: Job, setup: Setup) -> None:
        require_discrete_actions(setup)
        super().__init__(job, setup)
        model, assignment = setup.model, self._assignment
        self._batch_steps = assignment.first_rollouts() * assignment.games * setup.actor.rollout
        self._client = InferenceClient(job, batch_shapes(model, assignment.games)) if job.server else None
        self._inference = self._client or make_inference(model, job.device, job.threads, for_training=True)
        self._envs = setup.make_envs(assignment.games)
        with closing_on_error(self._envs):
            self._begin(setup)

    def _begin(self, setup: Setup) -> None:
        """Start the episodes, and restore what was saved."""
        job, learning, vector = self._job, setup.learning, getattr(self._envs, "vector", None)
        self._games: Any = vector if hasattr(vector, "save_games") else None
        saved = job.saved()
        state = saved[job.index % len(saved)] if saved else {}
        if self._games and "games" in state and setup.config.env.curriculum:
            self._games.restore_games(state["games"])  # Their curriculum outlasts the collector's reset.
        self._policy = Policy(setup.model, self._inference, greedy=setup.actor.greedy)
        self._collector = RolloutCollector(
            self._envs,
            self._policy,
            setup.actor.rollout,
            job.random_stream(),
            frames=setup.frames,
            episodic_life=setup.episodic_life,
            clip_rewards=bool(learning.clip_rewards),
            discount=learning.discount if learning.normalise_returns else None,
            log=training_log(job, setup.config.env, setup.config.env.id),
            penalty=FailurePenalty.of(setup.config.env, learning.discount),
        )
        self._stagnation = StagnationWarning(job, setup.config, setup.config.env.id, state.get("stagnation"))
        self._resume_protocol()
        if job.resumes_exactly and self._games:
            self._games.restore_games(state["games"])
            self._collector.restore(state["collector"])

    def run(self) -> Loop:
        with contextlib.closing(self._client) if self._client else contextlib.nullcontext():
            yield from self._act()
        self._stagnation.end()

    def close(self) -> None:
        self._envs.close()

    def state(self) -> Tree:
        state: Tree = {"games": self._games.save_games()} if self._games else {}
        state["stagnation"] = self._stagnation.state()
        if self._job.alone and self._games:
            state["collector"] = self._collector.state()
        return state | super().state()

    def _collect(self, version: int) -> Steps[Rollout | None]:
        job = self._job
        self._policy.epsilon = epsilon_at(job, self._setup, version, self._batch_steps)
        # Saved games make a resume exact, and are only whole between two rollouts.
        with job.inexact() if self._games else contextlib.nullcontext():
            collecting = self._collector.collect(self._number, version)
            collected = yield from until(collecting, lambda: job.stopping and not self._games)
        if not collected:
            return None
        rollout, episodes = collected
        record_episodes(job.metrics, episodes)
        self._stagnation.add(completed_returns(episodes))
        return rollout

    def _follow_weights(self) -> int | None:
        if self._client:  # Steps of a rollout may get newer ones, which their probabilities show.
            return self._client.version
        return super()._follow_weights()

    def _load(self, update: PolicyUpdate) -> None:
        self._update = update
        self._inference.load(update.weights)
