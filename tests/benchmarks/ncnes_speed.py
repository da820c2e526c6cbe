"""Atari through the real command: frames beside the bare emulator, parallel efficiency, and memory.

Each run is one whole generation, with its noise, batch normalisation, tests and update. Start-up is left out.
"""

import contextlib
import re
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from hpcrl.envs import atari
from hpcrl.runtime.report.progress import plain_table
from tests import launch
from tests.benchmarks.harness import machine_to_ourselves, per_cpu_second

# Freeway's episodes are long, so its generation is smaller. What a sample costs stays the same.
RUNS = [("Pong", 1, 15), ("Pong", 2, 15), ("Freeway", 2, 3)]


def bare_frames_per_cpu_second(game):
    """Random actions, each held four frames, and no image is ever read."""
    ale, rom = atari.find_rom(game.lower())
    emulator, rng = ale.ALEInterface(), np.random.default_rng(0)
    emulator.setFloat("repeat_action_probability", 0.0)
    emulator.loadROM(rom)
    actions = emulator.getMinimalActionSet()

    def play():
        if emulator.game_over():
            emulator.reset_game()
        before = emulator.getEpisodeFrameNumber()
        for choice in rng.integers(len(actions), size=25).repeat(4).tolist():
            emulator.act(actions[choice])
        return emulator.getEpisodeFrameNumber() - before

    return per_cpu_second(play, seconds=1.5)


def peak_mebibytes(started):
    """Watch each rank's highest resident size, shared memory included, until the job ends."""
    peaks = {}
    while started.process.poll() is None:
        with contextlib.suppress(psutil.Error, OSError, TypeError):  # A rank may end at any moment.
            for process in started.ranks():
                status = Path(f"/proc/{process.pid}/status").read_text()
                peaks[process.pid] = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) // 1024
        time.sleep(0.25)
    return [peaks[pid] for pid in sorted(peaks)]


def measure(directory, game, ranks, samples):
    settings = f"env.id=ALE/{game}-v5", f"evolution.samples={samples}", "run.updates=1", "test.episodes=2"
    settings += ("evolution.processes=5",)
    before = bare_frames_per_cpu_second(game)
    with launch.Started("hpcrl.ncnes", f"run.dir={directory}", *settings, ranks=ranks) as started:
        peaks = peak_mebibytes(started)
        started.finish()
    bare = (before + bare_frames_per_cpu_second(game)) / 2
    totals = {name: value for row in launch.metrics(directory) for name, value in row.items()}
    frames = totals["frames"] + totals["test_frames"]
    speed = frames / totals["cpu_seconds"]
    return [game, ranks, frames, totals["seconds"], speed, bare, f"{speed / bare:.1%}", peaks]


def peaks_after_a_resume(directory):
    settings = "run.updates=2", "env.max_steps=2", "evolution.samples=2"
    with launch.Started("hpcrl.ncnes", f"run.dir={directory}", *settings, ranks=2) as started:
        peaks = peak_mebibytes(started)
        started.finish()
    return peaks


def main():
    root = Path(tempfile.mkdtemp(prefix="ncnes-"))
    with machine_to_ourselves():
        rows = [measure(root / f"{game}-{ranks}", game, ranks, samples) for game, ranks, samples in RUNS]
    headings = ["game", "ranks", "frames", "seconds", "frames/CPU-s", "bare", "share", "peak MiB by rank"]
    print(plain_table([headings, *rows]))
    alone, pair = rows[:2]
    assert alone[2] == pair[2], "both runs must do the same work"
    print(f"Parallel efficiency on 2 ranks: {alone[3] / (2 * pair[3]):.3f}")
    print(f"Peak MiB by rank after a resume: {peaks_after_a_resume(root / 'Pong-2')}")
    print(f"To simulate more: python -m tests.benchmarks.ncnes_scaling {root / 'Pong-1'}")


if __name__ == "__main__":
    main()
