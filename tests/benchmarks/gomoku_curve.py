"""One 15x15 run, with a copy of best.h5 at each mark: python -m tests.benchmarks.gomoku_curve DIR MARK ...

A mark is a budget, such as minutes=10 or steps=150000. The job plans for as many cores as it has ranks.
Marks whose models are in DIR are skipped, so the same line resumes.
"""

import argparse
import contextlib
import shutil
import time
from pathlib import Path

import psutil

from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.gomoku.networks.architecture import Architecture
from hpcrl.runtime.store.models import read_model
from hpcrl.tools.status import status
from tests import launch
from tests.benchmarks.harness import machine_to_ourselves


def train(run, mark, ranks, seed):
    """Return the largest resident memory of any rank."""
    settings = (
        f"run.dir={run}",
        f"run.seed={seed}",
        f"run.cores={ranks}",
        "run.steps=null",
        "run.minutes=null",
    )
    # A finished run's last matches would come out of the next mark's minutes.
    words = "configs/gomoku/15x15.yaml", *settings, "gate.last_seconds=0", f"run.{mark}"
    peak = 0
    with launch.Started("hpcrl.gomoku", *words, ranks=ranks) as job:
        while job.process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max([peak, *(process.memory_info().rss for process in job.processes())])
            time.sleep(1)
        job.finish()
    return peak


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("marks", nargs="+")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    run = options.directory / "run"
    with machine_to_ourselves():
        for mark in options.marks:
            model = options.directory / f"{mark.replace('=', '-')}.h5"
            if model.exists():
                continue
            peak = train(run, mark, options.ranks, options.seed)
            shutil.copy(run / "best.h5", model)
            report, network = (
                status(run),
                Architecture(**Snapshot.of_model(read_model(model).model).architecture),
            )
            sizes = {name: report["metrics"][name] for name in ("simulations", "batch_size", "window")}
            print(
                f"{mark}: {report['minutes']:.1f} minutes, {report['steps']:,} moves, "
                f"{report['updates']:,} updates; "
                f"{network.blocks} x {network.channels} on {network.points} points, {sizes}; "
                f"at most {peak / 2**20:,.0f} MiB a rank",
                flush=True,
            )


if __name__ == "__main__":
    main()
