"""The evaluator role, which scores weights during training and keeps the best, and requests to it."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hpcrl.envs.batch import EnvBatch
from hpcrl.nn.arrays import Weights
from hpcrl.rl.episodes import ENVS_PER_RANK, Episode, env_list, episode_seeds, run_episodes
from hpcrl.rl.evaluation.best import BestModel
from hpcrl.rl.evaluation.scores import Summary, record_summary, summarise
from hpcrl.rl.info import InfoLog
from hpcrl.rl.model import joined, split
from hpcrl.rl.policy import Policy
from hpcrl.rl.settings import EvalSettings, SimulatorSettings, is_within_share, logged_keys
from hpcrl.rl.turns import in_turns, last_chance, until
from hpcrl.runtime.errors import say
from hpcrl.runtime.job import Job
from hpcrl.runtime.schedule import Schedule
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import IDLE, Loop, Steps


@dataclass(frozen=True)
class EvalRequest:
    """From the trainer to the role named 'evaluator'."""

    updates: int
    steps: int
    weights: Weights
    reply_to: str = ""  # The role that waits for an EvalReply.
    last: bool = False  # Training has stopped,
    finished: bool = False  # and its budget is the reason.


@dataclass(frozen=True)
class EvalReply:
    steps: int


class EvalRequests:
    """Sends a trainer's weights to the evaluator: by eval.every_steps, or else by eval.every_seconds.

    They are publications, so a slow evaluator skips to the newest, and a failed one holds nobody up.
    """

    def __init__(self, job: Job, settings: EvalSettings, weights: Callable[[], Weights]) -> None:
        self._job, self._weights = job, weights
        self._waits = settings.wait and settings.every_steps is not None
        self._schedule = Schedule.either(settings.every_steps, settings.every_seconds, job.counters.steps)

    def send_if_due(self) -> Loop:
        """Call after each update, where the trainer's state may be saved."""
        job, steps = self._job, self._job.counters.steps
        if not self._schedule.is_due(steps):
            return
        self._send(reply_to=job.role if self._waits else "")
        self._schedule.restart(steps)
        while self._waits and not job.stopping and job.newest(EvalReply) != EvalReply(steps):
            yield IDLE

    def send_last(self) -> None:
        """Call when training has stopped. The evaluator runs until it gets this."""
        self._send(last=True, finished=self._job.progress >= 1)

    def _send(self, **fields: Any) -> None:
        counters = self._job.counters
        request = EvalRequest(counters.updates, counters.steps, self._weights(), **fields)
        self._job.publish(request, to=["evaluator"])


class Evaluator:
    """A role that scores the weights of `EvalRequests`, logs `eval/*` and keeps the best in best.h5.

    config: has `run`, `env`, and an `eval` section like `EvalSettings`.
    model: the tree that best.h5 holds. Its `weights` and `normalisation` become those that are scored.
    make_policy: returns the policy of some weights, which plays an episode in `envs` from each of `seeds`.
        Without those two, a subclass has them played.
    replace_ties: see `BestModel`.
    steps_per_turn: calls into `envs` between two yields.
    """

    def __init__(
        self,
        job: Job,
        config: Any,
        model: Tree,
        make_policy: Callable[[Weights], Policy] | None,
        envs: EnvBatch | None,
        seeds: range,
        *,
        replace_ties: bool = False,
        steps_per_turn: int = 1,
    ) -> None:
        self._job, self._config, self._model, self._make_policy = job, config, model, make_policy
        self._envs, self._seeds, self._steps_per_turn = envs, seeds, steps_per_turn
        self._log = InfoLog(config.env.id, logged_keys(config.env, config.env.id), must_appear=False)
        env = config.env.model_dump(mode="json", exclude={"log", "slow", *SimulatorSettings.model_fields})
        conditions = json.dumps([env, str(seeds), config.eval.max_steps])
        untrained = self._model_of(EvalRequest(0, 0, {})) | {"score": None}
        self._best = BestModel(job, untrained, conditions=conditions, replace_ties=replace_ties)
        self._share = None if config.eval.every_steps else getattr(config.eval, "share", None)
        self._first_step, self._played = job.counters.steps, 0  # The share is kept in each attempt.
        self._lowest = math.inf  # Of the returns of completed episodes.
        self._has_met_masks = False  # They may begin after the reset.

    @classmethod
    def of_policy(
        cls, job: Job, config: Any, model: Tree, make_policy: Callable[[Weights], Policy]
    ) -> "Evaluator":
        """Return an evaluator that plays in the environments of `config.env`, which is like `EnvSettings`."""
        envs = env_list(config.env, min(config.eval.episodes, ENVS_PER_RANK))
        seeds = episode_seeds(config.run.seed, "evaluator", config.eval.episodes)
        return cls(job, config, model, make_policy, envs, seeds)

    def run(self) -> Loop:
        job = self._job
        self._best.write()
        while True:
            request = job.newest(EvalRequest)
            if request and request.last:
                break
            if request and self._is_within_share(request.steps):
                yield from self._consider(request, give_up=lambda: job.stopping)
            if request and request.reply_to:
                job.publish(EvalReply(request.steps), to=[request.reply_to])
            yield IDLE
        seconds = self._config.eval.last_seconds if request.finished else 0
        give_up = last_chance(job, self._config.run, seconds, advice="Raise eval.last_seconds.")
        yield from self._consider(request, give_up)

    def close(self) -> None:
        if self._envs:
            self._envs.close()

    def state(self) -> Tree:
        return {"best": self._best.model}

    def _consider(self, request: EvalRequest, give_up: Callable[[], bool]) -> Loop:
        self._keep_unscored(self._model_of(request))
        if self._best.is_stale:
            best = self._best.model
            yield from self._evaluate(EvalRequest(best["updates"], best["steps"], _arrays_of(best)), give_up)
        yield from self._evaluate(request, give_up)

    def _evaluate(self, request: EvalRequest, give_up: Callable[[], bool]) -> Loop:
        model = self._model_of(request)
        episodes = yield from until(self._play(_arrays_of(model)), give_up)
        if episodes is None:
            return
        summary = self._summary(episodes)
        if self._has_met_masks and "architecture" in model:
            model["spaces"] = {task: own | {"masked": True} for task, own in model["spaces"].items()}
        if summary["failed"] == len(episodes):
            say(f"warning: the evaluation at {request.steps:,} steps has no score: all episodes failed.")
            summary = {"episodes": len(episodes), "failed": len(episodes)}
        else:
            self._lowest = min(self._lowest, *(one.total_reward for one in episodes if not one.failed))
            self._offer(model, summary["score"], summary["failed"] / len(episodes))
        origin = {"version": request.updates, "steps": request.steps, "best": self._best.score}
        record_summary(self._job.metrics, summary | origin)

    def _summary(self, episodes: list[Episode]) -> Summary:
        return summarise(episodes, self._config.env.id, self._log.keys)

    def _keep_unscored(self, model: Tree) -> None:
        self._best.offer(model, None)

    def _offer(self, model: Tree, score: float, failed_share: float) -> None:
        """Prefer the model that fails clearly less often, since a risky one may have the higher score.

        Otherwise compare them as if each failed episode had had the lowest return of any evaluation.
        """
        best, model = self._best, model | {"failed_share": failed_share} if failed_share else model
        best_share = best.model.get("failed_share", 0.0)
        if best.score is None or best.is_stale or failed_share == best_share:
            best.offer(model, score)
            return
        lowest = min(self._lowest, best.score)
        is_better = (1 - failed_share) * (score - lowest) > (1 - best_share) * (best.score - lowest)
        mean = (failed_share + best_share) / 2
        if abs(failed_share - best_share) > 1.5 * math.sqrt(2 * mean * (1 - mean) / len(self._seeds)):
            is_better = failed_share < best_share
        if is_better:
            best.replace(model | {"score": score, "conditions": best.model["conditions"]})

    def _play(self, weights: Weights) -> Steps[list[Episode]]:
        """Play the episodes, and wait for training whenever they have taken more than their share."""
        assert self._envs and self._make_policy
        job, policy, max_steps = self._job, self._make_policy(weights), self._config.eval.max_steps
        playing = run_episodes(
            policy, self._envs, self._seeds, max_steps, count_steps=self._count, log=self._log
        )
        turns = in_turns(playing, pieces=self._steps_per_turn)
        try:
            while True:
                if job.stopping or self._is_within_share(job.counters.steps):
                    yield next(turns)
                else:
                    yield IDLE
        except StopIteration as end:
            self._has_met_masks = self._envs.gave_masks
            return end.value

    def _count(self, steps: int) -> None:
        self._played += steps

    def _is_within_share(self, training_steps: int) -> bool:
        return is_within_share(self._share, self._played, training_steps - self._first_step)

    def _model_of(self, request: EvalRequest) -> Tree:
        arrays = split({**_arrays_of(self._model), **request.weights})
        return self._model | arrays | {"updates": request.updates, "steps": request.steps}


def _arrays_of(model: Tree) -> Weights:
    """An application of the user's own may have weights alone."""
    return joined(model["weights"], model.get("normalisation", {}))
