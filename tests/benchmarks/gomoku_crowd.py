"""43 ranks for three minutes on this machine's cores: python -m tests.benchmarks.gomoku_crowd

Compare its games with those that gomoku_learning reports for baseline.yaml on 2 ranks after three minutes.
"""

import contextlib
import tempfile
import time

import psutil

from hpcrl.tools.status import status
from tests import launch
from tests.benchmarks.harness import GOMOKU_BASELINE, busy_shares, machine_to_ourselves

with machine_to_ourselves(), tempfile.TemporaryDirectory() as directory:
    began, peak = time.monotonic(), 0
    with launch.Started(
        "hpcrl.gomoku",
        GOMOKU_BASELINE,
        f"run.dir={directory}",
        "run.minutes=3",
        "run.checkpoint_minutes=1",
        ranks=43,
    ) as job:
        job.wait_until(lambda: launch.metrics(directory), timeout=600)
        print(f"first metrics after {time.monotonic() - began:.0f} s")
        while job.process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(process.memory_full_info().pss for process in job.processes()))
            with contextlib.suppress(Exception):
                job.process.wait(20)
        job.finish()
    report = status(directory)
    print(
        f"{report['state']}, with {len(launch.checkpoints(directory))} checkpoints; "
        f"peak PSS {peak / 2**30:.2f} GiB"
    )
    print(f"{report['metrics']['games']:,} games, {report['steps']:,} moves, {report['updates']:,} updates")
    shares = {role: round(share, 2) for role, share in busy_shares(launch.metrics(directory)).items()}
    print(
        f"cores in use: {report['cpu_hours'] * 60 / report['minutes']:.2f}; "
        f"share of the time at work: {shares}"
    )
