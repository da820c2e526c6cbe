"""Does the engine keep a manager's limits? python -m tests.benchmarks.gomoku_engine RUN"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests import launch
from tests.benchmarks.harness import machine_to_ourselves


class Engine:
    def __init__(self, **variables):
        began = time.monotonic()
        command = [Path(sys.executable).with_name("pbrain-hpcrl"), sys.argv[1]]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        self.process = subprocess.Popen(command, env=launch.environment(**variables), **pipes)
        assert self.ask("START 15")[0] == "OK"
        self.start_seconds = time.monotonic() - began

    def ask(self, *lines):
        began = time.monotonic()
        print(*lines, sep="\n", file=self.process.stdin)
        while (reply := self.process.stdout.readline().strip()).startswith("MESSAGE"):
            self.remark = reply
        return reply, time.monotonic() - began

    def times(self, count, *settings):
        """Return the time of each reply to a quiet position."""
        self.ask("RESTART", *(f"INFO {setting}" for setting in settings))
        return [self.ask("BOARD", f"{n % 13 + 1},{n // 13 % 5 + 1},2", "DONE")[1] for n in range(count)]

    def end(self):
        peak = next(
            line
            for line in Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
            if "VmHWM" in line
        )
        print(
            f"  peak memory {int(peak.split()[1]) * 1024 / 1e6:.0f} MB; END took {self.ask('END')[1]:.2f} s"
        )
        self.process.wait()


with machine_to_ourselves(), tempfile.TemporaryDirectory() as empty:
    engine = Engine()
    print(f"START answered {engine.start_seconds:.2f} s after launch")
    print(
        "100 moves at 100 ms: slowest "
        f"{max(engine.times(100, 'timeout_turn 100')) * 1000:.0f} ms ({engine.remark})"
    )
    print(
        "a match clock of 3 s: 60 moves took "
        f"{sum(engine.times(60, 'timeout_turn 5000', 'time_left 3000')):.2f} s"
    )
    (seconds,) = engine.times(1, "timeout_turn 60000", "time_left 2147483647", "max_memory 280000000")
    print(f"max_memory of 280 MB: the search stopped after {seconds:.1f} s of 60 ({engine.remark})")
    engine.end()
    engine = Engine(NUMBA_CACHE_DIR=empty)
    print(f"with nothing compiled, START answered after {engine.start_seconds:.2f} s")
    print(
        "3 moves at 1000 ms: slowest "
        f"{max(engine.times(3, 'timeout_turn 1000')) * 1000:.0f} ms ({engine.remark})"
    )
    engine.end()
