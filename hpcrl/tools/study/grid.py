"""The trials of `--vary`: every combination of the values."""

import itertools
import math
from collections import deque
from pathlib import Path

from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.runner import resolve
from hpcrl.tools.study.request import Request
from hpcrl.tools.study.trial import BUDGETS, LOG, Trial, trials_in, unused_path


class Grid:
    """Checks every trial's settings, and finds those that the folder already has. It writes nothing."""

    def __init__(self, request: Request) -> None:
        varied = list(request.choices)
        recorded = earlier_trials(request)
        earlier = {request.identity(trial.values, varied): trial for trial in recorded}
        taken = {path.name.lower() for path in request.folder.glob("*")}
        # A run whose record was deleted, to have it tried again, keeps its directory.
        taken -= {path.parent.name.lower() for path in request.folder.glob(f"*/{LOG}")}
        taken |= {trial.path.name.lower() for trial in recorded}
        # Seeds change slowest, so that an unfinished study has every setting with a few.
        keys = sorted(varied, key=lambda key: key != "run.seed")
        trials: dict[str, Trial] = {}
        lengths: dict[Path, list[float]] = {}
        for combination in itertools.product(*(request.choices[key] for key in keys)):
            own = {key: combination[keys.index(key)] for key in varied}
            run = request.checked(own).run
            values = request.values(own)
            if (identity := request.identity(values, varied)) in trials:
                continue
            trial = earlier.get(identity) or Trial(
                unused_path(request.folder, own, taken), request.app.name, values, varied
            )
            trial.varied = varied
            continue_with(request, trial, values)
            trials[identity] = trial
            lengths[trial.path] = [budget or math.inf for budget in (run.minutes, run.steps, run.updates)]
        self.trials, self.size = list(trials.values()), len(trials)
        # The longest go first, or one of them might run alone at the end.
        waiting = [trial for trial in self.trials if trial.state == "waiting"]
        self._new = deque(sorted(waiting, key=lambda trial: lengths[trial.path], reverse=True))

    def new_trial(self) -> Trial | None:
        return self._new.popleft() if self._new else None

    def should_prune(self, trial: Trial, stage: int, score: float) -> bool:
        return False

    def note_end(self, trial: Trial) -> None:
        pass

    def conclude(self) -> str:
        return ""


def earlier_trials(request: Request) -> list[Trial]:
    trials = trials_in(request.folder)
    for trial in trials:
        if trial.app != request.app.name:
            raise UsageError(f"{request.folder} holds a study of {trial.app}. Use another run.dir.")
    return trials


def continue_with(request: Request, trial: Trial, values: dict[str, object]) -> None:
    """Give a trial today's settings. A finished one goes on if its budget has changed."""
    if trial.values != values and trial.state == "finished":
        old, new = (resolve.new_config(request.app, given).run for given in (trial.values, values))
        if any(getattr(old, key[4:]) != getattr(new, key[4:]) for key in BUDGETS):
            trial.state, trial.score = "stopped", None
    trial.values = values
