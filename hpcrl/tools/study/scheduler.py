"""Which trial a free group takes next, and the records of how each ended."""

from collections import deque
from typing import NamedTuple, Protocol

from hpcrl.runtime.comm import signals
from hpcrl.runtime.errors import say
from hpcrl.runtime.report.progress import readable
from hpcrl.tools.study.trial import State, Trial

# Jobs that died under a trial, with nothing new saved between. Which of their trials was the cause is
# unknown, so from the first number on a trial runs by itself, and the second makes it a failure.
DEATHS_TO_RUN_ALONE, DEATHS_TO_FAIL = 2, 4


class Source(Protocol):
    """A grid, or a tuner."""

    trials: list[Trial]  # So far.
    size: int  # In the end.

    def new_trial(self) -> Trial | None: ...

    def should_prune(self, trial: Trial, stage: int, score: float) -> bool: ...

    def note_end(self, trial: Trial) -> None: ...


class Outcome(NamedTuple):
    state: State
    score: float | None = None
    error: str | None = None  # Of a stopped trial too, if the disk was the cause.


class Scheduler:
    """It is asked from one thread at a time."""

    def __init__(self, source: Source) -> None:
        self._source, self._is_stopping = source, False
        self.problem: str | None = None  # What has stopped the study, other than a signal.
        self._running: dict[str, Trial] = {}
        self.ended = sum(trial.has_ended for trial in source.trials)
        for trial in source.trials:
            if trial.state == "running":
                self._count_death(trial)
            elif trial.state != "waiting":
                trial.save()  # With today's values, by which a report finds a failed trial's group.
        begun = [trial for trial in source.trials if trial.state == "stopped"]
        self._resumable = deque(trial for trial in begun if trial.deaths < DEATHS_TO_RUN_ALONE)
        self._suspects = deque(trial for trial in begun if trial.deaths >= DEATHS_TO_RUN_ALONE)

    def next_trial(self) -> Trial | bool:
        """Return a trial, or else whether to ask again."""
        if self._is_stopping or signals.received:
            return False
        trial = self._resumable.popleft() if self._resumable else self._source.new_trial()
        if not trial and self._suspects:
            # A trial that has saved since it began would not be blamed for another's crash.
            if any(other.checkpoint_steps() == other.saved_steps for other in self._running.values()):
                return True
            trial = self._suspects.popleft()
        if not trial:
            return False
        trial.state, trial.saved_steps = "running", trial.checkpoint_steps()
        trial.save()
        self._running[trial.path.name] = trial
        return trial

    def should_prune(self, name: str, stage: int, score: float) -> bool:
        return self._source.should_prune(self._running[name], stage, score)

    def record(self, name: str, outcome: Outcome) -> None:
        trial = self._running.pop(name)
        trial.deaths = 0 if trial.checkpoint_steps() != trial.saved_steps else trial.deaths
        self._is_stopping |= outcome.state == "stopped"
        if outcome.state == "stopped" and outcome.error:
            self.problem = self.problem or f"{name}: {outcome.error}"
            # It may be what fills the disk, so it must not always go first. But it is never given up.
            trial.deaths = min(trial.deaths + 1, DEATHS_TO_RUN_ALONE)
        self._close(trial, outcome)

    def _count_death(self, trial: Trial) -> None:
        trial.deaths = 1 + (trial.deaths if trial.checkpoint_steps() == trial.saved_steps else 0)
        if trial.deaths < DEATHS_TO_FAIL:
            self._close(trial, Outcome("stopped"))
        else:
            error = f"the job died under it {trial.deaths} times in a row. The job's own output may say why."
            self._close(trial, Outcome("failed", error=error))

    def _close(self, trial: Trial, outcome: Outcome) -> None:
        trial.state, trial.score, trial.error = outcome
        trial.save()
        if trial.has_ended:
            self.ended += 1
            self._source.note_end(trial)
            detail = trial.error or ("" if trial.score is None else f"score {readable(trial.score)}")
            line = f"{self.ended} of {self._source.size}: {trial.path.name} {trial.state}"
            say(f"{line}: {detail}" if detail else line)
