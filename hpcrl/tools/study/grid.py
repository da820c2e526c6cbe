"""The trials of `--vary`: every combination of the values."""

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hpcrl.runtime.runner import resolve
from hpcrl.tools.settings import Settings, as_text, what_matters
from hpcrl.tools.study.earlier import EarlierTrial, budget_of, earlier_trials, identities, taken_names
from hpcrl.tools.study.request import Request
from hpcrl.tools.study.trial import Trial, unused_path

LONGEST_FIRST = "run.minutes", "run.steps", "run.updates"


class Grid:
    """Checks every trial's settings, and finds those that the folder already has. It writes nothing."""

    def __init__(self, request: Request) -> None:
        self._request, self._taken = request, taken_names(request.folder)
        self._earlier: dict[str, list[EarlierTrial]] = defaultdict(list)
        self._claimed: set[Path] = set()
        for earlier in earlier_trials(request):
            for identity in () if earlier.trial.is_tuned else earlier.identities():
                self._earlier[identity].append(earlier)
        seeds = request.choices.get("run.seed", ())
        checked = (resolve.build(request.app.config, {"run.seed": seed}).run.seed for seed in seeds)
        self._seeds = list(dict.fromkeys(checked))
        choices = {key: values for key, values in request.choices.items() if key != "run.seed"}
        experiments: dict[str, list[Trial]] = {}
        for combination in itertools.product(*choices.values()):
            own = dict(zip(choices, combination, strict=True))
            settings = request.resolved(own)
            if (identity := as_text(what_matters(settings, request.varied))) not in experiments:
                experiments[identity] = self._seeds_of(own, settings)
        # Seeds change slowest, so that an unfinished study has every setting with a few.
        self.trials = [trial for trials in zip(*experiments.values(), strict=True) for trial in trials]
        self.size = len(self.trials)
        # The longest go first, or one of them might run alone at the end.
        waiting = [trial for trial in self.trials if trial.state == "waiting"]
        waiting.sort(key=lambda trial: [trial.added[key] or math.inf for key in LONGEST_FIRST], reverse=True)
        self._new = deque(waiting)

    def new_trial(self) -> Trial | None:
        return self._new.popleft() if self._new else None

    def should_prune(self, trial: Trial, stage: int, score: float) -> bool:
        return False

    def note_end(self, trial: Trial) -> None:
        pass

    def _seeds_of(self, own: Mapping[str, Any], settings: Settings) -> list[Trial]:
        """Return a trial for each seed. New ones get the settings that the folder's other seeds have."""
        request, values = self._request, self._request.values(own)
        fitting = self._claim(values, settings)
        added = budget_of(settings)
        if first := next((earlier for earlier in fitting if earlier.has_begun), None):
            added = first.budget_for(values, settings)
            added |= request.needed_for(first.settings, values | added)
        by_seed = {earlier.settings["run.seed"]: earlier for earlier in reversed(fitting)}
        trials = []
        for seed in self._seeds or [settings["run.seed"]]:
            varied = {key: seed if key == "run.seed" else own[key] for key in request.varied}
            values = request.values(varied)
            if earlier := by_seed.get(seed):
                trials.append(earlier.adopt(request, values, earlier.budget_for(values, settings)))
            else:
                path = unused_path(request.folder, varied, self._taken)
                trials.append(Trial(path, request.app.name, values, request.varied, added=dict(added)))
        return trials

    def _claim(self, values: Settings, settings: Settings) -> list[EarlierTrial]:
        """Return the earlier trials of an experiment, whatever their seeds: first those with its budget."""
        alike = [one for identity in identities(settings, values) for one in self._earlier[identity]]
        fitting = {
            earlier.trial.path: earlier
            for earlier in alike
            if earlier.trial.path not in self._claimed
            and earlier.can_take(earlier.budget_for(values, settings), settings, self._request.varied)
        }
        self._claimed.update(fitting)

        def order(earlier: EarlierTrial) -> tuple[Any, ...]:
            steps = earlier.trial.checkpoint_steps() or 0
            return earlier.last_budget != earlier.budget_for(values, settings), -steps, earlier.trial.path

        return sorted(fitting.values(), key=order)
