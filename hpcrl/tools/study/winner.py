"""A tuning's best trial: its settings, and its score on seeds that had no part in choosing it."""

import statistics
from dataclasses import replace

from hpcrl.rl.evaluation.scores import known_bounds
from hpcrl.rl.evaluation.statistics import mean_interval
from hpcrl.runtime.report.progress import readable
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.settings.yaml_text import to_yaml
from hpcrl.runtime.store.files import write_atomically
from hpcrl.runtime.store.rundir import RunDirectory
from hpcrl.tools.settings import stored_settings
from hpcrl.tools.study.grid import Grid
from hpcrl.tools.study.request import Request
from hpcrl.tools.study.scoring import kept_summary
from hpcrl.tools.study.trial import BEST_FOLDER, BEST_SETTINGS, words_of
from hpcrl.tools.study.tuning import Tuning


class Winner:
    """The highest of many scores is partly luck, so the trial's settings are trained again on `new_seeds`."""

    def __init__(self, request: Request, tuning: Tuning, new_seeds: int) -> None:
        self._request, self._trial = request, tuning.finished()[0]
        self._tuned = tuning.tuned(self._trial.values)
        self._values = self._trial.values | self._trial.added
        if stored := stored_settings(RunDirectory(self._trial.path)):
            self._values |= request.needed_for(stored, self._values)
        self.seeds: Grid | None = None
        if new_seeds and len(tuning.trials) > 1:  # A lone trial was not chosen.
            used = max(trial.values.get("run.seed", 0) for trial in tuning.trials)
            choices = {key: [value] for key, value in self._tuned.items()}
            choices["run.seed"] = [(int(used) + number) % 2**63 for number in range(1, new_seeds + 1)]
            folder = request.folder / BEST_FOLDER
            self.seeds = Grid(
                replace(request, folder=folder, layers=[self._values], choices=choices, ranges={})
            )

    def write_settings(self) -> None:
        folder = self._request.folder
        config = resolve.new_config(self._request.app, self._values | {"run.dir": f"{folder}-best"})
        write_atomically(folder / BEST_SETTINGS, to_yaml(config).encode())

    def describe(self) -> list[str]:
        return [
            f"The best is {self._trial.path.name}, with {words_of(self._tuned)}.",
            self._describe_seeds(),
            f"Its settings: {self._request.folder / BEST_SETTINGS}",
        ]

    def _describe_seeds(self) -> str:
        trials = self.seeds.trials if self.seeds else []
        runs = [RunDirectory(trial.path) for trial in trials if trial.state == "finished"]
        summaries = [summary for summary in map(kept_summary, runs) if summary]
        if failed := sum(trial.state == "failed" for trial in trials):
            return f"It failed on {failed} of {len(trials)} new seeds."
        if not summaries:
            return ""
        scores = [summary["score"] for summary in summaries]
        low, high = mean_interval(scores, known_bounds(summaries))
        line = f"Its mean score on new seeds is {readable(statistics.fmean(scores))}"
        return (
            f"{line}."
            if low is None
            else f"{line}, with a 95% interval of {readable(low)} to {readable(high)}."
        )
