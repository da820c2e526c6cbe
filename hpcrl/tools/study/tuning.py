"""The trials of `--tune`, chosen by Optuna (Akiba et al. 2019, arXiv:1907.10902).

Optuna's study lives in memory. A resume builds it again from the trials' records.
"""

import itertools
import math
import statistics
import warnings
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from hpcrl.runtime.errors import import_extra
from hpcrl.runtime.settings.schema import leaves
from hpcrl.tools.settings import Settings
from hpcrl.tools.study.earlier import EarlierTrial, budget_of, earlier_trials, identities, taken_names
from hpcrl.tools.study.request import Range, Request
from hpcrl.tools.study.trial import Trial, unused_path

STAGES = 10  # Of a trial's budget, at each of which it may be pruned.
FIRST_STAGE_PRUNED, UNPRUNED_TRIALS = 2, 4

Point = tuple[Any, ...]  # A value for each range.


class Tuning:
    """Asks Optuna for each trial's values, and prunes those that fall behind."""

    def __init__(self, request: Request) -> None:
        optuna: Any = import_extra("optuna", "tune")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._optuna, self._request, self._keys = optuna, request, request.varied
        spans = request.ranges.values()
        self._settings = request.resolved({key: span.low for key, span in request.ranges.items()})
        request.resolved({key: span.high for key, span in request.ranges.items()})
        self._points = math.prod(span.high - span.low + 1 if span.is_integer else math.inf for span in spans)
        self.size = int(min(request.trials or 0, self._points))
        self._schedule = _evaluations_by_steps(request, self._settings["run.steps"])
        self._distributions = {
            key: optuna.distributions.IntDistribution(int(span.low), int(span.high), log=span.log)
            if span.is_integer
            else optuna.distributions.FloatDistribution(span.low, span.high, log=span.log)
            for key, span in request.ranges.items()
        }
        self._taken = taken_names(request.folder)
        self._tried = self._adopt_earlier()
        self.trials = sorted(self._tried.values(), key=lambda trial: trial.path)
        self.size = max(self.size, len(self.trials))
        with warnings.catch_warnings(action="ignore"):  # That these options are new.
            seed = (self._settings["run.seed"] + len(self.trials)) % 2**32
            sampler = optuna.samplers.TPESampler(seed=seed, multivariate=True, constant_liar=True)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        self._asked: dict[str, Any] = {}  # Optuna's trials, by their directories' names.
        for trial in self.trials:
            self._recall(trial)

    def new_trial(self) -> Trial | None:
        if len(self.trials) >= self.size:
            return None
        request, asked = self._request, self._ask_untried()
        values = request.values(asked.params)
        number = next(n for n in itertools.count() if f"trial-{n:04d}" not in self._taken)
        path = unused_path(request.folder, {"trial": f"{number:04d}"}, self._taken)
        added = budget_of(self._settings | values) | self._schedule
        trial = Trial(path, request.app.name, values, self._keys, added=added, is_tuned=True)
        self.trials.append(trial)
        self._tried[self._point(asked.params)], self._asked[path.name] = trial, asked
        return trial

    def should_prune(self, trial: Trial, stage: int, score: float) -> bool:
        if str(stage) in trial.reports or not math.isfinite(score):
            return False
        trial.reports[str(stage)] = score
        trial.save()
        self._asked[trial.path.name].report(score, stage)
        may_prune = self._request.prunes and FIRST_STAGE_PRUNED <= stage < STAGES
        return may_prune and is_behind(trial, self.finished(), stage)

    def note_end(self, trial: Trial) -> None:
        asked, states = self._asked.pop(trial.path.name), self._optuna.trial.TrialState
        if trial.state == "finished" and trial.score is not None:
            self._study.tell(asked, trial.score)
        else:  # A failed one counts as poor, or its settings would be tried again and again.
            self._study.tell(asked, state=states.PRUNED)

    def finished(self) -> list[Trial]:
        """Return the trials that have a score, the best first."""
        scored = [trial for trial in self.trials if trial.state == "finished" and trial.score is not None]
        return sorted(scored, key=lambda trial: -(trial.score or 0.0))

    def tuned(self, values: Mapping[str, Any]) -> Settings:
        return {key: self._request.value_in(values, key) for key in self._keys}

    def _point(self, tuned: Mapping[str, Any]) -> Point:
        return tuple(tuned[key] for key in self._keys)

    def _ask_untried(self) -> Any:
        """Ask Optuna for new values. It may repeat itself, and the same values would give the same run."""
        while True:
            asked = self._study.ask(self._distributions)
            if (point := self._point(asked.params)) not in self._tried:
                return asked
            self._study.tell(asked, state=self._optuna.trial.TrialState.FAIL)  # It learns nothing from those.
            if math.isfinite(self._points):
                nearest = nearest_untried(point, list(self._request.ranges.values()), self._tried)
                self._study.enqueue_trial(dict(zip(self._keys, nearest, strict=True)))

    def _adopt_earlier(self) -> dict[Point, Trial]:
        """Take all earlier trials that have today's budget, and then as many as fit of those with less."""
        found = [(one, budget) for one in earlier_trials(self._request) if (budget := self._budget_for(one))]
        found.sort(key=lambda pair: [-(limit or math.inf) for limit in pair[0].last_budget.values()])
        adopted: dict[Point, Trial] = {}
        for earlier, budget in found:
            tuned, is_raised = self.tuned(earlier.settings), budget != earlier.last_budget
            if self._point(tuned) not in adopted and (not is_raised or len(adopted) < self.size):
                trial = earlier.adopt(self._request, self._request.values(tuned), budget)
                own = {key: trial.added.get(key, earlier.settings[key]) for key in self._schedule}
                trial.added |= self._schedule if is_raised else own
                adopted[self._point(tuned)] = trial
        return adopted

    def _budget_for(self, earlier: EarlierTrial) -> Settings | None:
        """Return an earlier trial's budget from now on, or None if today's line could not have made it."""
        request, tuned = self._request, self.tuned(earlier.settings)
        if not earlier.trial.is_tuned or set(earlier.trial.varied or self._keys) != set(self._keys):
            return None
        if not all(_is_within(tuned[key], span) for key, span in request.ranges.items()):
            return None
        values, settings = request.values(tuned), request.resolved(tuned)
        is_alike = earlier.identities(self._schedule) & identities(settings, values, self._schedule)
        if not is_alike or earlier.settings["run.seed"] != settings["run.seed"]:
            return None
        budget, before = earlier.budget_for(values, settings), earlier.last_budget
        is_lowered = any((budget[key] or math.inf) < (before[key] or math.inf) for key in budget)
        return budget if not is_lowered and earlier.can_take(budget, settings, self._keys) else None

    def _recall(self, trial: Trial) -> None:
        self._study.enqueue_trial(self.tuned(trial.values))
        asked = self._asked[trial.path.name] = self._study.ask(self._distributions)
        for stage, score in trial.reports.items():
            asked.report(score, int(stage))
        if trial.has_ended:
            self.note_end(trial)


def is_behind(trial: Trial, finished: Sequence[Trial], stage: int) -> bool:
    """Tell whether a trial is at most the median of the `finished` at a stage, and under the first.

    This is the median rule. Optuna's own spares ties, and so prunes nothing while
    most trials sit at a task's lowest score.
    """

    def best_so_far(one: Trial) -> float:
        return max((score for at, score in one.reports.items() if int(at) <= stage), default=-math.inf)

    # One that went on from a smaller budget has no scores for the early stages.
    theirs = [score for score in map(best_so_far, finished) if score > -math.inf]
    if len(theirs) < UNPRUNED_TRIALS:
        return False
    own = best_so_far(trial)
    return own <= statistics.median(theirs) and own < theirs[0]


def nearest_untried(start: Point, spans: Sequence[Range], tried: Collection[Point]) -> Point:
    """Search ranges of whole numbers outwards from a point. They must hold one that is untried."""
    queue, seen = deque([start]), {start}
    while (point := queue.popleft()) in tried:
        for (axis, span), step in itertools.product(enumerate(spans), (-1, 1)):
            neighbour = (*point[:axis], point[axis] + step, *point[axis + 1 :])
            if span.low <= neighbour[axis] <= span.high and neighbour not in seen:
                seen.add(neighbour)
                queue.append(neighbour)
    return point


def _is_within(value: Any, span: Range) -> bool:
    return isinstance(value, int if span.is_integer else int | float) and span.low <= value <= span.high


def _evaluations_by_steps(request: Request, steps: int | None) -> dict[str, int]:
    """Return the setting that evaluates a trial at each stage, if steps are its only budget."""
    keys = [key for key, _ in leaves(request.app.config) if key.endswith(".every_steps")]
    given = request.values({key: span.low for key, span in request.ranges.items()})
    has_other_budget = given.get("run.minutes") or given.get("run.updates")
    if not steps or has_other_budget or any(".every_" in key for key in given):
        return {}
    return dict.fromkeys(keys, math.ceil(steps / STAGES))
