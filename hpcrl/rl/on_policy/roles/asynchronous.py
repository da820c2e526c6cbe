"""The on-policy trainer and worker for copies that each play at their own pace."""

from collections.abc import Callable
from dataclasses import replace

from hpcrl.envs.batch import EnvBatch
from hpcrl.envs.simulators import current
from hpcrl.nn.arrays import Floats, Weights
from hpcrl.rl.asynchronous.inbox import Inbox
from hpcrl.rl.asynchronous.protocol import Fragment
from hpcrl.rl.asynchronous.worker import Method, Worker
from hpcrl.rl.on_policy.fragments import RolloutCutter
from hpcrl.rl.on_policy.policy import Policy, make_inference
from hpcrl.rl.on_policy.roles.actor import epsilon_at, require_discrete_actions
from hpcrl.rl.on_policy.roles.protocol import PolicyUpdate, first_version
from hpcrl.rl.on_policy.roles.trainer import Trainer
from hpcrl.rl.on_policy.rollouts import Rollout
from hpcrl.rl.on_policy.setup import Setup
from hpcrl.runtime.comm.group import Group
from hpcrl.runtime.job import Job
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import IDLE, Loop


class AsynchronousTrainer(Trainer):
    """Learns from the first rollouts that any copies complete, and counts steps as they come.

    The copies go on during an update. The learner's importance ratios make up for their older weights.
    """

    def __init__(self, job: Job, setup: Setup) -> None:
        actor = setup.actor.model_copy(update={"games": 1})
        trainer = setup.trainer.model_copy(update={"rollouts": _first_batch(job, setup)})
        super().__init__(job, replace(setup, actor=actor, trainer=trainer))
        self._broadcasts, learning = True, setup.learning
        discount = learning.discount if learning.normalise_returns else None
        self._cutter = RolloutCutter(actor.rollout, discount, clip_rewards=bool(learning.clip_rewards))
        self._inbox = Inbox(job, setup.actor_role, self._take_in)
        unused = next(iter(job.saved()), {}).get("unused", {})
        saved = [Rollout(**unused[number]) for number in sorted(unused, key=int)]
        self._ready = [rollout for rollout in saved if len(rollout.valid) == actor.rollout]

    def run(self) -> Loop:
        job = self._job
        while not job.stopping:
            if len(self._ready) >= self._batch_size():
                yield from self._learn()
                yield from self._inbox.read_during(self._share_weights())
                yield None
            else:
                yield None if self._inbox.read_one() else IDLE
        yield from self._inbox.read_to_the_end()
        self._ready += self._cutter.unfinished()
        self._cutter.clear()
        while self._has_last_batch():
            yield from self._learn()
        self._eval_requests.send_last()

    def state(self) -> Tree:
        unused = [*self._ready, *self._cutter.unfinished()]
        return super().state() | {"unused": {str(number): vars(one) for number, one in enumerate(unused)}}

    def _take_in(self, copy: int, fragment: Fragment) -> None:
        self._ready += self._cutter.add(copy, fragment)
        self._job.advance(steps=fragment["rewards"].size)

    def _batch_size(self) -> int:
        return len(self._assignment.batch(0, self._version))

    def _has_last_batch(self) -> bool:
        """Tell whether a finished run learns from what is left. A few steps would only add noise."""
        job, steps = self._job, sum(int(rollout.valid.sum()) for rollout in self._ready)
        limit = self._setup.config.run.updates
        if job.interrupted or (limit and job.counters.updates >= limit):
            return False
        return steps > (self._batch_size() * self._setup.actor.rollout / 4 if self._version else 1)

    def _learn(self) -> Loop:
        job, size = self._job, self._batch_size()
        rollouts, self._ready = self._ready[:size], self._ready[size:]
        self._training.add_statistics(rollouts)
        yield from self._training.merge_statistics(Group())
        yield from self._update(rollouts, Group(), 1.0, min(1.0, job.progress), job.counters.updates)


def _first_batch(job: Job, setup: Setup) -> int:
    """Return how many rollouts of one copy each make a batch that has not grown."""
    actor, rollouts = setup.actor, setup.trainer.rollouts
    if rollouts:
        return rollouts * (actor.games or 1)
    if not actor.games:
        return actor.first_games
    copies = current.copies if setup.config.env.ranks else None
    return copies.total if copies else actor.games * job.count(setup.actor_role)


class _Explorer:
    def __init__(self, job: Job, setup: Setup) -> None:
        inference = make_inference(setup.model, job.device, job.threads)
        self._job, self._policy = job, Policy(setup.model, inference, greedy=setup.actor.greedy)
        self._setup, self._batch_steps = setup, _first_batch(job, setup) * setup.actor.rollout
        self.version, self.sample = first_version(job), self._policy.sample
        self._follow_epsilon()

    def follow_weights(self) -> None:
        if update := self._job.newest(PolicyUpdate):
            self._policy.inference.load(update.weights)
            self.version = update.version
            self._follow_epsilon()

    def _follow_epsilon(self) -> None:
        self._policy.epsilon = epsilon_at(self._job, self._setup, self.version, self._batch_steps)

    def blank_memory(self) -> Floats | None:
        return self._policy.blank_memory(1)


def make_worker(job: Job, setup: Setup, make_env: Callable[[], EnvBatch]) -> Worker:
    require_discrete_actions(setup)
    greedy = Policy.of(setup.model, job.device, job.threads)

    def with_weights(arrays: Weights) -> Policy:
        greedy.inference.load(arrays)
        return greedy

    explorer, envs = _Explorer(job, setup), setup.actor.games or 1
    method = Method(make_env, explorer, with_weights, setup.learning.discount, envs)
    return Worker(job, setup.config, method)
