"""The actor role: collect rollouts with fresh enough weights, and send them to one trainer."""

import contextlib
from typing import Any

from hpcrl.actor_critic.config import ActorCriticConfig
from hpcrl.actor_critic.envs import is_strategy, make_envs, spaces_of
from hpcrl.actor_critic.model import starting_model
from hpcrl.actor_critic.roles.inference import batch_shapes
from hpcrl.actor_critic.roles.protocol import ActorAssignment, PolicyUpdate
from hpcrl.actor_critic.rollouts import Rollout, RolloutCollector, require_memory_for
from hpcrl.envs.closing import closing_on_error
from hpcrl.envs.construction import is_atari
from hpcrl.rl.inference.client import InferenceClient
from hpcrl.rl.learning.stagnation import StagnationWarning
from hpcrl.runtime.job import Job
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import IDLE, Loop


class Actor:
    def __init__(self, job: Job, config: ActorCriticConfig) -> None:
        self._job, self._max_lag = job, config.actor.max_lag
        assignment = self._assignment = ActorAssignment(config, job.count("trainer"), job.count("actor"))
        self._trainer = assignment.trainer_of(job.index)
        self._number_stride = len(assignment.actors_of(self._trainer))
        self._version = job.counters.updates
        self._number = assignment.first_number(job.index, job.counters.updates)

        spaces = spaces_of(config.env)
        require_memory_for(1, assignment.games, spaces, config.actor)
        self._client = InferenceClient(job, batch_shapes(assignment.games, spaces)) if job.server else None
        if not self._client:
            self._model = starting_model(job, config, spaces)
        self._envs = make_envs(config.env, assignment.games, threads=job.threads, training=True)
        with closing_on_error(self._envs):
            self._begin(config)

    def _begin(self, config: ActorCriticConfig) -> None:
        """Start the episodes, and restore what was saved."""
        job = self._job
        # Only the strategy game can be saved. Other environments start new episodes after a resume.
        envs: Any = self._envs
        self._strategy = envs.vector if is_strategy(config.env) else None
        saved = job.saved()
        state = saved[job.index % len(saved)] if saved else {}
        if self._strategy and "games" in state and config.env.curriculum:
            self._strategy.restore_games(state["games"])  # Their curriculum outlasts the collector's reset.
        episodic_life = is_atari(config.env.id) and bool(config.env.options.get("episodic_life"))
        inference = self._client or self._model.inference
        learning = config.learning
        self._collector = RolloutCollector(
            self._envs,
            inference,
            config.actor,
            job.random_stream(),
            episodic_life=episodic_life,
            clip_rewards=is_atari(config.env.id) if learning.clip_rewards is None else learning.clip_rewards,
            discount=learning.discount if learning.normalise_returns else None,
        )
        self._stagnation = StagnationWarning(job, config, config.env.id, state.get("stagnation"))
        if job.resumes_exactly:
            self._number = state["number"]
            self._load(PolicyUpdate(state["version"], state["weights"]))
            if self._strategy:
                self._strategy.restore_games(state["games"])
                self._collector.restore(state["player"])

    def run(self) -> Loop:
        with contextlib.closing(self._client) if self._client else contextlib.nullcontext():
            yield from self._act()
        self._stagnation.end()

    def close(self) -> None:
        self._envs.close()

    def _act(self) -> Loop:
        job = self._job
        while not job.stopping:
            if not self._follow_weights():
                yield IDLE
                continue
            last_batch = self._assignment.batch(self._trainer, self._version + self._max_lag)
            if self._number >= last_batch.stop or not job.has_room(Rollout, "trainer", self._trainer):
                yield IDLE
                continue
            rollout, episodes = self._collector.collect(self._number, self._version)
            job.send(rollout, "trainer", self._trainer)
            self._number += self._number_stride
            for episode in episodes:
                job.metrics.average(episode_return=episode.total_reward, episode_length=episode.steps)
            self._stagnation.add(episode.total_reward for episode in episodes)
            yield None

    def state(self) -> Tree:
        state: Tree = {"games": self._strategy.save_games()} if self._strategy else {}
        state["stagnation"] = self._stagnation.state()
        if self._job.alone:
            state |= {"version": self._version, "number": self._number, "weights": self._model.weights()}
            if self._strategy:
                state["player"] = self._collector.state()
        return state

    def _follow_weights(self) -> bool:
        """Catch up with the newest weights, and tell whether there are any yet."""
        if not self._client:
            if update := self._newest_update():
                self._load(update)
            return True
        if (version := self._client.version) is not None:
            self._version = version  # Steps of a rollout may get newer ones, which their probabilities show.
        return version is not None

    def _newest_update(self) -> PolicyUpdate | None:
        """Return the newest weights that have come. Trainers either publish them or send them."""
        newest = self._job.newest(PolicyUpdate)
        for update in self._job.received(PolicyUpdate):
            newest = update
        return newest

    def _load(self, update: PolicyUpdate) -> None:
        self._version = update.version
        self._model.inference.load(update.weights)
