"""The trainer and the actor of several agents."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from hpcrl.actor_critic.multi_agent.collector import Collector, Rivals, team_numbers
from hpcrl.actor_critic.multi_agent.envs import make_game
from hpcrl.actor_critic.multi_agent.policies import Assignment, Policies, all_arrays, arrays_of
from hpcrl.actor_critic.multi_agent.pool import Pool
from hpcrl.actor_critic.multi_agent.trajectories import AgentRollouts, padded
from hpcrl.envs.closing import closing_on_error
from hpcrl.envs.multi_agent.game import Game
from hpcrl.nn.arrays import Weights
from hpcrl.rl.episodes import record_episodes
from hpcrl.rl.info import as_metrics, training_log
from hpcrl.rl.learning.stagnation import StagnationWarning
from hpcrl.rl.model import Model
from hpcrl.rl.on_policy.learning.training import PolicyTraining
from hpcrl.rl.on_policy.roles.actor import BaseActor
from hpcrl.rl.on_policy.roles.protocol import PolicyUpdate
from hpcrl.rl.on_policy.roles.trainer import Trainer
from hpcrl.rl.on_policy.rollouts import Rollout
from hpcrl.rl.on_policy.setup import Setup
from hpcrl.rl.turns import until
from hpcrl.runtime.comm.group import Group
from hpcrl.runtime.errors import close_or_warn, say
from hpcrl.runtime.job import Job
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import Loop, Steps


class PoliciesTraining:
    """A `PolicyTraining` for each policy, behind the methods of one."""

    def __init__(self, job: Job, setup: Setup, share: float, saved: Mapping[str, Any] | None) -> None:
        self._model, self._each = setup.model, []
        for number, model in enumerate(Assignment(setup.model).models()):
            own = {key: saved[key][str(number)] for key in ("normaliser", "optimiser")} if saved else None
            if own and saved and "magnet" in saved:
                own["magnet"] = arrays_of(saved["magnet"], number)
            self._each.append(PolicyTraining(job, replace(setup, model=model), share, own))
        self.is_compiled = all(one.is_compiled for one in self._each)

    def arrays(self) -> Weights:
        return all_arrays([one.arrays() for one in self._each])

    def magnet_arrays(self) -> Weights:
        return all_arrays([one.magnet_arrays() or {} for one in self._each])

    def model(self) -> Model:
        pairs = zip(self._model.tasks, self._each, strict=True)
        tasks = [replace(spaces, masked=one.model().spaces.masked) for spaces, one in pairs]
        return replace(self._model.with_arrays(self.arrays()), tasks=tasks)

    def normaliser_state(self) -> Tree:
        return {str(number): one.normaliser_state() for number, one in enumerate(self._each)}

    def optimiser_state(self) -> Tree:
        return {str(number): one.optimiser_state() for number, one in enumerate(self._each)}

    def add_statistics(self, messages: Sequence[Any]) -> None:
        for number, one in enumerate(self._each):
            one.add_statistics([rollout for rollout in self._rollouts(messages, number) if rollout.steps])

    def merge_statistics(self, group: Group) -> Loop:
        for one in self._each:
            yield from one.merge_statistics(group)

    def average(self, group: Group) -> Loop:
        for one in self._each:
            yield from one.average(group)

    def update(self, messages: Sequence[Any], group: Group, **how: Any) -> Steps[int]:
        for number, one in enumerate(self._each):
            rollouts = self._rollouts(messages, number)
            steps = max(len(rollout.valid) for rollout in rollouts)
            yield from one.update([padded(rollout, steps) for rollout in rollouts], group, **how)
        return 1

    def _rollouts(self, messages: Sequence[Any], policy: int) -> list[Rollout]:
        """A simulator's agents have one policy, whose rollouts come as they are."""
        return [
            one if isinstance(one, Rollout) else Rollout(**one.by_policy[str(policy)]) for one in messages
        ]


class MultiAgentTrainer(Trainer):
    message = AgentRollouts

    def __init__(self, job: Job, setup: Setup) -> None:
        super().__init__(job, setup)
        self._pool = _first_pool(job, setup, self._version) if job.index == 0 else None
        if job.index == 0:
            say(_description(Assignment(setup.model), setup.config.selfplay.teams))

    def state(self) -> Tree:
        return super().state() | ({"pool": self._pool.state()} if self._pool else {})

    def _make_training(self, saved: Mapping[str, Any] | None) -> PoliciesTraining:
        return PoliciesTraining(self._job, self._setup, self._share, saved)

    def _share_weights(self) -> Loop:
        if self._pool:
            self._pool.offer(self._version, self._training.arrays())
            self._job.metrics.record(pool_size=len(self._pool.members))
        yield from super()._share_weights()


class MultiAgentActor(BaseActor):
    """It begins new episodes after a resume. Its pool starts as the trainer's, and grows by the same rule."""

    message = AgentRollouts

    def __init__(self, job: Job, setup: Setup) -> None:
        super().__init__(job, setup)
        config, learning, assignment = setup.config, setup.learning, Assignment(setup.model)
        self._rng, self._pool = job.random_stream(), _first_pool(job, setup, self._update.version)
        self._policies = Policies(setup.model, job.device, job.threads, for_training=True)
        self._teams, self._rivals = team_numbers(config.selfplay.teams, assignment.names), None
        if self._pool:
            games = math.ceil(config.selfplay.pool_share * self._assignment.games)
            earlier = Policies(setup.model, job.device, job.threads, for_training=True)
            self._rivals = Rivals(games, self._teams, earlier)
        saved = next(iter(job.saved()), {}).get("stagnation")
        self._stagnation = StagnationWarning(
            job, config, config.env.id, saved, speaks=False if self._teams else None
        )
        self._resume_protocol()
        self._games: list[Game] = []
        with closing_on_error(self):
            for _ in range(self._assignment.games):
                self._games.append(make_game(config.env))
            self._collector = Collector(
                self._games,
                assignment,
                self._policies,
                self._rng,
                discount=learning.discount if learning.normalise_returns else None,
                clip_rewards=bool(learning.clip_rewards),
                masked=config.env.masks,
                rivals=self._rivals,
                log=training_log(job, config.env, config.env.id),
            )

    def run(self) -> Loop:
        yield from self._act()
        self._stagnation.end()

    def close(self) -> None:
        while self._games:
            close_or_warn(self._games.pop())

    def state(self) -> Tree:
        return super().state() | {"stagnation": self._stagnation.state()}

    def _collect(self, version: int) -> Steps[AgentRollouts | None]:
        job = self._job
        if self._pool and self._rivals:
            self._rivals.policies.load(self._pool.draw(self._rng))
        collecting = self._collector.collect(self._number, version, self._setup.actor.rollout)
        if not (collected := (yield from until(collecting, lambda: job.stopping))):
            return None
        rollouts, ended = collected
        if not self._teams:
            record_episodes(job.metrics, [one.episode for one in ended])
            self._stagnation.add(one.episode.total_reward for one in ended)
        for episode, has_rivals in ended if self._teams else ():
            against_pool = {"pool_return": episode.total_reward} if has_rivals else {}
            job.metrics.average(
                episode_length=episode.steps, **against_pool, **as_metrics(episode.info or {})
            )
        return rollouts

    def _load(self, update: PolicyUpdate) -> None:
        self._update = update
        self._policies.load(update.weights)
        if self._pool:
            self._pool.offer(update.version, update.weights)


def _first_pool(job: Job, setup: Setup, version: int) -> Pool | None:
    selfplay = setup.config.selfplay
    if not (selfplay.teams and selfplay.pool_share):
        return None
    pool = Pool(selfplay.pool_size, next(iter(job.saved("trainer")), {}).get("pool"))
    pool.offer(version, setup.model.arrays)
    return pool


def _description(assignment: Assignment, teams: Sequence[Sequence[str]]) -> str:
    policies = "one policy" if len(assignment.inputs) == 1 else f"{len(assignment.inputs)} policies"
    start = f"{len(assignment.names)} agents have {policies}"
    if not teams:
        return f"{start}, and cooperate. If they compete, start a run with selfplay.teams."
    return f"{start}, and compete: {' against '.join(', '.join(team) for team in teams)}."
