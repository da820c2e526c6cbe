"""What the measuring scripts share. Run one from the project's root: python -m tests.benchmarks.NAME."""

import contextlib
import fcntl
import tempfile
import time
from pathlib import Path

LOCK = Path(tempfile.gettempdir(), "hpcrl-benchmark.lock")
GOMOKU_BASELINE = "configs/gomoku/baseline.yaml"  # A frozen workload, by which the runtime is measured.


@contextlib.contextmanager
def machine_to_ourselves():
    """Wait until no other benchmark runs. Other work can stay out of the way with `flock -s` on this file."""
    with LOCK.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def per_cpu_second(work, seconds=3.0):
    """Call `work`, which returns how much it did, again and again. Return that amount per CPU-second."""
    work()
    done, began = 0, time.process_time()
    while (spent := time.process_time() - began) < seconds:
        done += work()
    return done / spent


def busy_shares(rows):
    """Return each role's busy share over a run, from its rows of metrics."""
    shares, before = {}, 0.0
    for row in rows:
        busy = {name.removeprefix("busy/"): share for name, share in row.items() if name.startswith("busy/")}
        for role, share in busy.items():
            shares[role] = shares.get(role, 0.0) + share * (row["seconds"] - before) / rows[-1]["seconds"]
        before = row["seconds"] if busy else before
    return shares
