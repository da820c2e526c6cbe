"""Evaluation during training: each rank plays its own tasks, all hear the results, and one keeps the best."""

import statistics
from collections.abc import Callable, Sequence

from hpcrl.nn.optim import load_weights
from hpcrl.rl.scores import record_summary
from hpcrl.runtime.errors import say
from hpcrl.runtime.job import Job
from hpcrl.runtime.report.progress import readable
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import Loop, Steps
from hpcrl.unizero import evaluation, scores
from hpcrl.unizero.config import UniZeroConfig
from hpcrl.unizero.holding import Holding
from hpcrl.unizero.learner import Learner
from hpcrl.unizero.model import WorldModel, new_model
from hpcrl.unizero.planner import Planner


class Judge:
    def __init__(
        self, job: Job, config: UniZeroConfig, learner: Learner, holdings: Sequence[Holding]
    ) -> None:
        self._job, self._config, self._learner, self._holdings = job, config, learner, holdings
        self.standings = scores.Standings(scores.baselines_of(config))
        self._starts = evaluation.start_seeds(config, "evaluator")
        self._conditions = self._best_conditions = repr(
            (config.env, self._starts, config.eval.max_steps, config.eval_simulations, config.search.method)
        )
        self._best: Tree = {}
        self._judged_at = 0  # In updates.

    def begin(self) -> Loop:
        """Write best.h5, and score it again if need be."""
        if not self._best:
            self._keep_newest()
        elif self._job.index == 0:
            self._job.save_best(self._best)
        yield from self._rescore(self._config.eval.seconds, lambda: self._job.stopping)

    @property
    def is_due(self) -> bool:
        every = self._config.eval.every_updates
        return self._learner.updates // every > self._judged_at // every

    def evaluate(self) -> Loop:
        yield from self._evaluate(self._config.eval.seconds, lambda: self._job.stopping)

    def end(self, *, finished: bool) -> Loop:
        """Score a finished run's last weights, in less time than the runtime gives a role to stop."""
        is_stale = self._best_conditions != self._conditions
        if finished and (is_stale or self._learner.updates > self._judged_at):
            attempts = len(self._holdings) * (2 if is_stale else 1)
            seconds = min(self._config.eval.seconds, self._config.run.hang_minutes * 30 / attempts)
            yield from self._rescore(seconds, lambda: self._job.interrupted)
            yield from self._evaluate(seconds, lambda: self._job.interrupted)
        if not self.standings.best_returns:
            self._keep_newest()

    def state(self) -> Tree:
        judged = {"updates": self._judged_at, "conditions": self._best_conditions}
        return {"best": self._best, "judged": judged, "standings": self.standings.state()}

    def restore(self, state: Tree) -> None:
        self._best = state["best"]
        self._judged_at, self._best_conditions = state["judged"]["updates"], state["judged"]["conditions"]
        self.standings.restore(state["standings"])

    def _rescore(self, seconds: float, abandon: Callable[[], bool]) -> Loop:
        """Score the best model again if the episodes have changed, since its old score then says nothing."""
        if self.standings.best_returns and self._best_conditions != self._conditions:
            tasks, device = self._learner.model.tasks, self._learner.model.views[0].device
            model = new_model(self._config.model, tasks, 0, device)
            load_weights(model, self._best["weights"])
            returns = yield from self._returns(model, seconds, abandon)
            if returns is None:
                return
            self.standings.best_returns = {}
            self.standings.hear(returns)
        self._best_conditions = self._conditions

    def _evaluate(self, seconds: float, abandon: Callable[[], bool]) -> Loop:
        returns = yield from self._returns(self._learner.model, seconds, abandon)
        if returns is None:
            return
        self._judged_at, standings = self._learner.updates, self.standings
        if standings.hear(returns) or not standings.best_returns:
            self._keep_newest()
        if self._job.index:
            return
        results: Tree = {"failures": standings.failures}
        results |= {f"return/{name}": value for name, value in returns.items()}
        if returns:
            results |= scores.summary(standings.returns, standings.baselines)
            results |= {
                "score": standings.score(standings.returns),
                "best": standings.score(standings.best_returns),
            }
            if len(self._config.env.tasks) <= 3:  # More would not fit on a line of progress.
                results["returns"] = ", ".join(
                    f"{name} {readable(v)}" for name, v in standings.returns.items()
                )
        record_summary(self._job.metrics, results)

    def _returns(
        self, model: WorldModel, seconds: float, abandon: Callable[[], bool]
    ) -> Steps[dict[str, float] | None]:
        """Return the mean return of each task that could be scored, or None if the run stopped first."""
        mine = []
        for held in self._holdings:
            planner, starts = Planner(model.views[held.number], self._config), self._starts[held.part]
            attempt = yield from evaluation.attempt(planner, self._config, starts, seconds, abandon)
            mine.append((held.task.id, attempt))
        everyones = [pair for pairs in (yield from self._job.group.gather(mine)) for pair in pairs]
        if any(attempt.abandoned for _, attempt in everyones):
            return None
        returns = {}
        for name in self._config.env.tasks:
            attempts = [attempt for task, attempt in everyones if task == name]
            if problem := next((attempt.problem for attempt in attempts if attempt.problem), None):
                self.standings.failures += 1
                if self._job.index == 0:
                    say(f"warning: the evaluation of {name} failed, and its last return stands: {problem}")
            else:
                returns[name] = statistics.fmean(total for attempt in attempts for total in attempt.returns)
        return returns

    def _keep_newest(self) -> None:
        """Until something has a score, the newest weights are the best guess."""
        if self._job.index == 0:
            standings = self.standings
            scored = {
                "returns": list(standings.best_returns.items()),
                "ranges": list(standings.ranges.items()),
            }
            self._best = self._learner.tree() | {"updates": self._learner.updates, **scored}
            self._job.save_best(self._best)
