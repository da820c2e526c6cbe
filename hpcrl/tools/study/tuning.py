"""The trials of `--tune`, chosen by Optuna (Akiba et al. 2019, arXiv:1907.10902).

Optuna's study lives in memory. A resume builds it again from the trials' records.
"""

import math
import statistics
import warnings
from collections.abc import Sequence
from typing import Any

from hpcrl.runtime.errors import import_extra
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.settings.schema import leaves
from hpcrl.runtime.settings.yaml_text import show, to_yaml
from hpcrl.runtime.store.files import write_atomically
from hpcrl.tools.study.grid import continue_with, earlier_trials
from hpcrl.tools.study.request import Request
from hpcrl.tools.study.trial import BUDGETS, Trial, unused_path

STAGES = 10  # Of a trial's budget, at each of which it may be pruned.
FIRST_STAGE_PRUNED, UNPRUNED_TRIALS = 2, 4
BEST_SETTINGS = "best.yaml"


class Tuning:
    """Asks Optuna for each trial's values, and prunes those that fall behind."""

    def __init__(self, request: Request) -> None:
        optuna: Any = import_extra("optuna", "tune")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._optuna, self._request, self.size = optuna, request, request.trials or 0
        self._keys = list(request.ranges)
        lowest = {key: span.low for key, span in request.ranges.items()}
        config = request.checked(lowest)
        request.checked({key: span.high for key, span in request.ranges.items()})
        self._evaluations = _evaluations_by_steps(request, config.run.steps)
        self._distributions = {
            key: optuna.distributions.IntDistribution(int(span.low), int(span.high), log=span.log)
            if span.is_integer
            else optuna.distributions.FloatDistribution(span.low, span.high, log=span.log)
            for key, span in request.ranges.items()
        }
        self._taken = {path.name.lower() for path in request.folder.glob("*")}
        self.trials = [trial for trial in earlier_trials(request) if self._belongs(trial)]
        with warnings.catch_warnings(action="ignore"):  # That these options are new.
            seed = (config.run.seed + len(self.trials)) % 2**32
            sampler = optuna.samplers.TPESampler(seed=seed, multivariate=True, constant_liar=True)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        self._asked: dict[str, Any] = {}  # Optuna's trials, by their directories' names.
        for trial in self.trials:
            self._recall(trial)

    def new_trial(self) -> Trial | None:
        if len(self.trials) >= self.size:
            return None
        asked = self._study.ask(self._distributions)
        path = unused_path(self._request.folder, {"trial": f"{len(self.trials):04d}"}, self._taken)
        self.trials.append(Trial(path, self._request.app.name, self._values(asked.params), self._keys))
        self._asked[path.name] = asked
        return self.trials[-1]

    def should_prune(self, trial: Trial, stage: int, score: float) -> bool:
        if str(stage) in trial.reports or not math.isfinite(score):
            return False
        trial.reports[str(stage)] = score
        trial.save()
        self._asked[trial.path.name].report(score, stage)
        may_prune = self._request.prunes and FIRST_STAGE_PRUNED <= stage < STAGES
        return may_prune and is_behind(trial, self._finished(), stage)

    def note_end(self, trial: Trial) -> None:
        asked, states = self._asked.pop(trial.path.name), self._optuna.trial.TrialState
        if trial.state == "finished" and trial.score is not None:
            self._study.tell(asked, trial.score)
        else:  # A failed one counts as poor, or its settings would be tried again and again.
            self._study.tell(asked, state=states.PRUNED)

    def conclude(self) -> str:
        """Write the settings of the best finished trial, and return a line about them."""
        if not (finished := self._finished()):
            return ""
        best, request = finished[0], self._request
        values = request.values(self._tuned(best)) | {"run.dir": f"{request.folder}-best"}
        write_atomically(
            request.folder / BEST_SETTINGS, to_yaml(resolve.new_config(request.app, values)).encode()
        )
        words = " ".join(f"{key}={show(value)}" for key, value in self._tuned(best).items())
        return f"The best is {best.path.name}, with {words}.\nIts settings: {request.folder / BEST_SETTINGS}"

    def _finished(self) -> list[Trial]:
        """Return the trials that have a score, the best first."""
        scored = [trial for trial in self.trials if trial.state == "finished" and trial.score is not None]
        return sorted(scored, key=lambda trial: -(trial.score or 0.0))

    def _values(self, tuned: dict[str, Any]) -> dict[str, Any]:
        return self._request.values(self._evaluations | tuned)

    def _tuned(self, trial: Trial) -> dict[str, Any]:
        return {key: trial.values[key] for key in self._keys}

    def _belongs(self, trial: Trial) -> bool:
        """Tell whether today's request could have made a trial."""
        request = self._request
        if set(trial.varied) != set(self._keys):
            return False
        if not all(span.low <= trial.values[key] <= span.high for key, span in request.ranges.items()):
            return False
        compared = [*self._keys, *BUDGETS]  # Scores after other budgets say nothing about these.
        return request.identity(trial.values, compared) == request.identity(
            self._values(self._tuned(trial)), compared
        )

    def _recall(self, trial: Trial) -> None:
        continue_with(self._request, trial, self._values(self._tuned(trial)))
        self._study.enqueue_trial(self._tuned(trial))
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

    if len(finished) < UNPRUNED_TRIALS:
        return False
    own, theirs = best_so_far(trial), [best_so_far(other) for other in finished]
    return own <= statistics.median(theirs) and own < theirs[0]


def _evaluations_by_steps(request: Request, steps: int | None) -> dict[str, int]:
    """Return the setting that evaluates a trial at each stage, if steps are its only budget."""
    keys = [key for key, _ in leaves(request.app.config) if key.endswith(".every_steps")]
    has_other_budget = request.given.get("run.minutes") or request.given.get("run.updates")
    if not steps or has_other_budget or any(".every_" in key for key in (*request.given, *request.ranges)):
        return {}
    return dict.fromkeys(keys, math.ceil(steps / STAGES))
