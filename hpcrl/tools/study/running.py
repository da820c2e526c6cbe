"""Running one trial on a group of ranks, which outlive it whatever its outcome."""

import contextlib
import gc
import io
import math
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from hpcrl.runtime.application import Application
from hpcrl.runtime.comm import signals
from hpcrl.runtime.comm.world import Group, finish, narrowed
from hpcrl.runtime.errors import EXIT_FINISHED, EXIT_STOPPED, Fault, UsageError, say, say_to
from hpcrl.runtime.runner.library import restoring_the_process
from hpcrl.runtime.runner.train import train
from hpcrl.runtime.runner.watchdog import Aborted, Watchdog
from hpcrl.runtime.store.rundir import RunDirectory
from hpcrl.tools.study.scheduler import Outcome
from hpcrl.tools.study.scoring import fresh_score
from hpcrl.tools.study.trial import LOG, Trial
from hpcrl.tools.study.tuning import STAGES

NO_LIMIT = 1e8  # Seconds.
SEVERITY = ("finished", "stopped", "pruned", "failed")


def run_trial(
    app: Application, trial: Trial, group: Group, should_prune: Callable[[int, float], bool] | None
) -> Outcome:
    """Train and score it. `should_prune` is given the stages of the budget that are over, and a score."""
    with _logging(trial):
        own = _attempt(lambda: _train(app, trial, group, should_prune))
        outcome = max(finish(group.gather(own)), key=lambda one: (SEVERITY.index(one.state), bool(one.error)))
        if outcome.state != "failed" and group.communicator:  # A failure may leave collectives under way.
            group.communicator.free_subsets()
        if outcome.state == "finished" and group.rank == 0:
            outcome = _attempt(lambda: _score(trial, group))
        if outcome.state == "failed" and not outcome.error:
            outcome = outcome._replace(
                error=RunDirectory(trial.path).status().get("error") or f"see its {LOG}"
            )
    gc.collect()  # A trial's roles refer to each other, and hold its replay and its files.
    return outcome


def _train(
    app: Application, trial: Trial, group: Group, should_prune: Callable[[int, float], bool] | None
) -> Outcome:
    is_pruned = False

    def wants_stop(progress: float, row: Mapping[str, Any]) -> bool:
        nonlocal is_pruned
        if should_prune and app.score in row and not is_pruned:
            is_pruned = should_prune(round(STAGES * progress), row[app.score])
        return is_pruned

    values = {"run.progress": "lines", **trial.values, "run.dir": str(trial.path)}
    with narrowed(group):
        status = train(app, lambda: values, wants_stop)
    if status == EXIT_STOPPED:
        return Outcome("pruned" if is_pruned else "stopped")
    return Outcome("finished" if status == EXIT_FINISHED else "failed")


def _score(trial: Trial, group: Group) -> Outcome:
    alone = Group()
    alone.hardware = group.hardware[:1]
    with narrowed(alone), Watchdog(NO_LIMIT):  # It ends the evaluation after a signal.
        score = fresh_score(RunDirectory(trial.path))
    if score is not None and not math.isfinite(score):
        return Outcome("failed", error=f"its score is {score}")
    return Outcome("finished", score)


def _attempt(work: Callable[[], Outcome]) -> Outcome:
    try:
        with restoring_the_process():
            return work()
    except Aborted as aborted:
        return Outcome("stopped" if aborted.status == EXIT_STOPPED else "failed")
    except (Exception, SystemExit) as error:
        is_plain = isinstance(error, UsageError | Fault)
        say(f"error: {error if is_plain else traceback.format_exc()}")
        text = str(error) if is_plain else f"{type(error).__name__}: {error}"
        return Outcome("failed", error=text.partition("\n")[0])
    finally:
        signals.forget_request()
        signals.catch()  # Again, since some simulators install handlers of their own.


@contextlib.contextmanager
def _logging(trial: Trial) -> Iterator[None]:
    """Send what the trial says to its own log. Many trials' lines in one would be unreadable."""
    with contextlib.ExitStack() as undo:
        with contextlib.suppress(OSError):  # The trial itself will report a bad disk.
            log = undo.enter_context((trial.path / LOG).open("ab", buffering=0))
            undo.enter_context(say_to(io.TextIOWrapper(log, "utf-8", "backslashreplace", write_through=True)))
        yield
