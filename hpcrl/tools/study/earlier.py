"""The trials that a study's folder already holds, and which of them a command line means."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hpcrl
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.runner.experiment import affects_results
from hpcrl.runtime.settings.schema import BUDGETS
from hpcrl.runtime.store.checkpoints import Checkpoints
from hpcrl.runtime.store.rundir import RunDirectory
from hpcrl.tools.settings import Settings, as_text, release_of, setting_of, settings_of, stored_settings
from hpcrl.tools.study.request import Request
from hpcrl.tools.study.scoring import eval_command, has_whole_model, kept_score
from hpcrl.tools.study.trial import LOG, RECORD, Trial, has_tuned_name

_BEFORE_A_RUN = {LOG, RECORD, ".lock", "status.json"}  # All that a trial can leave without having begun.


@dataclass(frozen=True)
class EarlierTrial:
    trial: Trial
    settings: Settings  # Those of its run. If that never began, the given ones over the plain defaults.
    given: set[str]  # The keys that the user has set, by a study or by resuming the run alone.
    has_begun: bool

    def identities(self, ignored: Collection[str] = ()) -> set[str]:
        return identities(self.settings, self.given, ignored)

    def budget_for(self, values: Mapping[str, Any], settings: Mapping[str, Any]) -> Settings:
        """Return its budget under a line with these given values and resolved settings."""
        is_given = any(key in values or key in self.trial.values for key in BUDGETS)
        return budget_of(settings if is_given else self.last_budget)  # A default stays as it was.

    @property
    def last_budget(self) -> Settings:
        """The last that a study gave it. Its run has an older one until it trains again."""
        return budget_of(self.settings | self.trial.added)

    def can_take(self, budget: Mapping[str, Any], settings: Mapping[str, Any], varied: Iterable[str]) -> bool:
        """Tell whether it could become a trial of the same experiment that has this budget.

        A run.* key that tells trials apart, now or on an earlier line, never changes.
        """
        keys = {setting_of(key) for key in (*varied, *self.trial.varied) if key.startswith("run.")}
        wanted = {**settings, **budget}
        if any(self.settings.get(key) != wanted.get(key) for key in keys - {"run.seed"}):
            return False
        return not self.has_begun or budget == budget_of(self.settings) or self._can_go_on(budget)

    def adopt(self, request: Request, values: Settings, budget: Settings) -> Trial:
        """Return the trial with today's values. A finished one is reopened if there is work left on it."""
        trial, run = self.trial, RunDirectory(self.trial.path)
        if budget != self.last_budget or release_of(run) != hpcrl.__version__:
            trial.reports = {}  # They are of other stages, or may be on another scale.
        trial.values, trial.added = values, trial.added | budget
        trial.varied = list(dict.fromkeys([*request.varied, *trial.varied]))
        if trial.state == "finished":
            trial.score = kept_score(run)
            is_scored = not eval_command(trial.app) or (trial.score is not None and has_whole_model(run))
            if budget != budget_of(self.settings) or not is_scored:
                trial.state, trial.score = "stopped", None
        return trial

    def _can_go_on(self, budget: Mapping[str, Any]) -> bool:
        run = RunDirectory(self.trial.path)
        if run.checkpoint_steps() is not None and not Checkpoints(run.path, self.trial.app).serials():
            return False
        status = run.status()
        spent = status.get("steps", 0), status.get("updates", 0), status.get("seconds", 0) / 60
        return all(
            budget[key] is None or used < budget[key] for key, used in zip(BUDGETS, spent, strict=True)
        )


def identities(settings: Mapping[str, Any], given: Iterable[str], ignored: Collection[str] = ()) -> set[str]:
    """Return two texts. Runs that share one are the same experiment, but for their seeds and budgets.

    One holds all settings. The other holds the given ones, since a default can change with the budget or the
    release.
    """
    keys = {key for key in settings if affects_results(key)} - {"run.seed", *ignored}
    return {as_text({key: settings[key] for key in some}) for some in (keys, keys.intersection(given))}


def budget_of(settings: Mapping[str, Any]) -> Settings:
    return {key: settings[key] for key in BUDGETS}


def earlier_trials(request: Request) -> list[EarlierTrial]:
    found = (_read(request, path) for path in sorted(request.folder.glob("*")) if path.is_dir())
    return [earlier for earlier in found if earlier]


def taken_names(folder: Path) -> set[str]:
    """Return the names that a new trial cannot have. One that never began and has no record frees its own."""
    return {path.name.lower() for path in folder.glob("*") if not _is_free(path)}


def _is_free(path: Path) -> bool:
    try:
        return _BEFORE_A_RUN.issuperset(os.listdir(path)) and not Trial.read(path)
    except OSError:
        return False


def _read(request: Request, path: Path) -> EarlierTrial | None:
    run, trial, name = RunDirectory(path), Trial.read(path), request.app.name
    if trial and trial.app != name:
        raise UsageError(f"{request.folder} holds a study of {trial.app}. Use another run.dir.")
    stored = stored_settings(run) if run.app() == name else None
    given = (run.given_keys() or set()) - {"run.dir"}
    if not trial:  # Its record was deleted, to have it tried again, or is damaged.
        if not stored or not (path / LOG).exists():
            return None
        values = {key: stored[key] for key in stored if key in given or not given}
        trial = Trial(path, name, values, [], "stopped", is_tuned=has_tuned_name(path))
    try:
        settings = stored or settings_of(resolve.build(request.app.config, trial.values | trial.added))
    except UsageError:
        return None  # No line could ask for it today.
    return EarlierTrial(trial, settings, {*trial.values, *(given - trial.added.keys())}, bool(stored))
