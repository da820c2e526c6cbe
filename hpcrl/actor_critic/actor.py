"""The actor role: play rollouts with fresh enough weights, and send them to one trainer."""

import math
from typing import Any, cast

from hpcrl.actor_critic.config import ActorCriticConfig
from hpcrl.actor_critic.games import Spaces, is_strategy, make_games, spaces_of
from hpcrl.actor_critic.model import starting_model
from hpcrl.actor_critic.protocol import Policy, Rollout, Teams
from hpcrl.actor_critic.rollouts import Player
from hpcrl.envs.checks import require_finite
from hpcrl.envs.construction import is_atari
from hpcrl.runtime.errors import close_or_warn
from hpcrl.runtime.job import Job
from hpcrl.runtime.memory import require_memory
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import IDLE, Loop


class Actor:
    def __init__(self, job: Job, config: ActorCriticConfig) -> None:
        self._job, self._settings, self._env_id = job, config.actor, config.env.id
        teams = Teams(job.count("trainer"), job.count("actor"), config.trainer.rollouts)
        self._trainer = teams.trainer_of(job.index)
        self._batch, self._team_size = teams.batch_of(self._trainer), len(teams.actors_of(self._trainer))
        self._version, self._number = (
            job.counters.updates,
            teams.first_number(job.index, job.counters.updates),
        )

        spaces = spaces_of(config.env)
        require_room_for(1, spaces, config)
        self._model = starting_model(job, config, spaces)
        self._games = make_games(config.env, config.actor.games, threads=job.threads, training=True)
        # Only the strategy game can be saved. Other games start new episodes after a resume.
        self._saveable = cast(Any, self._games if is_strategy(config.env) else None)
        saved = job.saved()
        state = saved[job.index % len(saved)] if saved else {}
        if "games" in state and config.env.curriculum:
            self._saveable.restore_games(state["games"])  # The curriculum outlasts the player's reset.
        by_lives = is_atari(config.env.id) and bool(config.env.options.get("episodic_life"))
        self._player = Player(
            self._games, self._model, config.actor, job.random_stream(), episodic_life=by_lives
        )
        if job.resumes_exactly:
            self._version, self._number = state["version"], state["number"]
            self._model.set_weights(state["weights"])
            if self._saveable:
                self._saveable.restore_games(state["games"])
                self._player.restore(state["player"])

    def run(self) -> Loop:
        job = self._job
        while not job.stopping:
            if policies := [*job.received(Policy), *filter(None, [job.newest(Policy)])]:
                self._version = policies[-1].version
                self._model.set_weights(policies[-1].weights)
            lag = self._number // self._batch - self._version
            if lag > self._settings.max_lag or not job.has_room(Rollout, "trainer", self._trainer):
                yield IDLE
                continue
            rollout, episodes = self._player.play(self._number, self._version)
            require_finite(self._env_id, observations=rollout.observations, rewards=rollout.rewards)
            job.send(rollout, "trainer", self._trainer)
            self._number += self._team_size
            for episode_return, length in episodes:
                job.metrics.average(episode_return=episode_return, episode_length=length)
            yield None
        close_or_warn(self._games)

    def state(self) -> Tree:
        state: Tree = {"games": self._saveable.save_games()} if self._saveable else {}
        if self._job.alone:
            state |= {"version": self._version, "number": self._number, "weights": self._model.weights()}
            if self._saveable:
                state["player"] = self._player.state()
        return state


def require_room_for(rollouts: int, spaces: Spaces, config: ActorCriticConfig) -> None:
    """Count each observation once as floats for the network, and once as it is for every copy under way."""
    games, steps = config.actor.games, config.actor.rollout
    numbers = rollouts * games * (steps + 1) * math.prod(spaces.observation.shape)
    needed = numbers * (4 + 4 * spaces.observation.low.itemsize)
    require_memory(needed, f"a batch of {rollouts} x actor.games={games} x actor.rollout={steps}")
