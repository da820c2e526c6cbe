"""Check and measure every GPU path, on a node with one GPU and 16 cores. It ends within 8 minutes.

python -m tests.benchmarks.gpu [--release CHECKOUT] [--only checks|rates] [--rehearse]

A step that fails is reported, and the others go on. `--release` names a checkout of the first release, whose
rates are measured too. `--rehearse` tries this script on CPUs, at sizes whose figures mean nothing.
"""

import argparse
import gc
import os
import signal
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from hpcrl.nn.devices import in_bfloat16
from hpcrl.nn.graphs import EAGER_CALLS, Graphed, survives_failed_capture
from hpcrl.nn.optim import torch_device
from hpcrl.runtime.store.rundir import RunDirectory
from hpcrl.tools.status import status
from tests import launch
from tests.benchmarks import gpu_rates
from tests.benchmarks.harness import machine_to_ourselves
from tests.devices import cases
from tests.devices.dataset import write_moving_squares

SERVING_RANKS = 6
SECONDS = 450  # For all but the last two steps, which are short. What is not done by then has failed.


class Node:
    """Runs the steps, and remembers which have failed."""

    def __init__(self, scratch, options):
        self.scratch, self.release, self.rehearses = Path(scratch), options.release, options.rehearse
        self.device = "cpu" if options.rehearse else "cuda:0"
        self.on_gpu = ["run.inference=served"] if options.rehearse else ["run.device=cuda"]
        self.failed, self._began = [], time.monotonic()

    def seconds_left(self):
        """A rehearsal has fewer cores, and so more time."""
        return SECONDS * (10 if self.rehearses else 1) - (time.monotonic() - self._began)

    def timed_step(self, name, work, *arguments):
        """Take a step on the main thread, and cut it off when the time is over."""

        def give_up(*_):
            raise TimeoutError("the time is over. --only checks and --only rates each need less.")

        def limited():
            signal.signal(signal.SIGALRM, give_up)
            signal.setitimer(signal.ITIMER_REAL, max(self.seconds_left(), 1e-3))
            try:
                return work(*arguments)
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)

        self.step(name, limited)

    def step(self, name, work, *arguments):
        try:
            outcome = work(*arguments)
        except Exception:
            self.failed.append(name)
            outcome = f"FAILED\n{traceback.format_exc()}"
        print(f"[{time.monotonic() - self._began:3.0f} s] {name}: {outcome or 'done'}", flush=True)

    def start(self, app, *words, ranks=1, tree=launch.ROOT):
        path = os.pathsep.join([str(tree), *filter(None, [os.environ.get("PYTHONPATH")])])
        return launch.Started(f"hpcrl.{app}", *words, ranks=ranks, cwd=tree, env={"PYTHONPATH": path})

    def run(self, app, *words, **options):
        with self.start(app, *words, **options) as job:
            return job.finish(timeout=self.seconds_left())


def agreement(node, name):
    """The tolerances are in tests/devices/cases.py."""
    case = cases.CASES[name]
    errors = cases.errors(cases.results(case, node.device), cases.results(case, "cpu"))
    assert all(error < cases.TOLERANCES[kind] for kind, error in errors.items()), errors
    return ", ".join(f"{kind} within {error:.2%}" for kind, error in errors.items())


def dropped_graph(node):
    """Two graphs multiply matrices, forwards and backwards. One must survive the other, memory and all."""
    device, rows, width = torch.device(node.device), 512 if node.rehearses else 32768, 640

    def captured():
        weight = torch.eye(width, device=device, requires_grad=True)

        def gradient(inputs):
            return torch.autograd.grad(in_bfloat16(weight, torch.matmul, inputs, weight).sum(), weight)

        graph = Graphed(gradient, device, "a product")
        for _ in range(EAGER_CALLS + 1):
            graph(np.ones((rows, width), np.float32))
        return graph

    kept, dropped = captured(), captured()
    del dropped
    gc.collect()
    torch.cuda.empty_cache()
    bystanders = [torch.ones(2**20, device=device) for _ in range(64)]  # They may get the freed addresses.
    for value in 1, 2, 4:
        (found,) = kept(np.full((rows, width), value, np.float32))
        assert (found == rows * value).all(), found
    assert all((bystander == 1).all() for bystander in bystanders)
    return "the other gives the same gradients, and writes nowhere else"


def growth(node):
    """In one process, a larger network takes over. That drops the graphs of a match and of a learner."""
    run = RunDirectory(tempfile.mkdtemp(dir=node.scratch))
    words = "tests/gomoku/tiny.yaml", "network.blocks=null", "gate.effort=1", "monitor.effort=0"
    words += f"run.dir={run.path}", "run.steps=1e9", "run.log_seconds=0.2"
    words += (f"run.device={torch.device(node.device).type}",)

    def since_takeover():
        """Return the parameters and the updates in each row since the first takeover."""
        sizes = [(row["parameters"], row["updates"]) for row in run.metrics() if "parameters" in row]
        return [(size, updates) for size, updates in sizes if size > sizes[0][0]]

    def has_trained_on():
        larger = since_takeover()
        return larger and larger[-1][1] > larger[0][1] + 30

    with launch.Started("tests.gomoku.early_growth", *words, env={"ANY_MATCH_PASSES": "1"}) as job:
        job.wait_until(has_trained_on, timeout=node.seconds_left() / 3)
        job.process.send_signal(signal.SIGUSR1)
        log = job.finish(expect=75, timeout=node.seconds_left()).stderr
    assert "warning" not in log, log
    return f"grew to {since_takeover()[0][0]:,.0f} parameters, and trained on"


def failed_capture(node):
    """Reading a tensor spoils a capture. The function must go on working, and so must later graphs."""
    device = torch.device(node.device)
    reading = Graphed(lambda x: (x * x.sum().item(),), device, "a function that is meant to fail")
    if not survives_failed_capture():
        return "left out, since it ends a run before torch 2.13"
    assert [reading(np.full(1, n))[0].item() for n in range(5)] == [0, 1, 4, 9, 16]
    drawing = Graphed(lambda x: (x + torch.rand_like(x),), device, "a later function")
    assert len({drawing(np.zeros(1))[0].item() for _ in range(5)}) == 5
    return "ran eagerly"


def life_cycle(node, app, ranks, *settings):
    """Train on the GPU, resume on the CPU, and export."""
    run = Path(tempfile.mkdtemp(dir=node.scratch))
    words = *launch.ROOT.glob(f"tests/{app}/tiny.yaml"), f"run.dir={run}", "run.steps=null", *settings
    log = node.run(app, *words, *node.on_gpu, "run.updates=30", ranks=ranks).stderr
    warnings = [line for line in log.splitlines() if "warning" in line and "share 1 GPU" not in line]
    assert not warnings, log
    devices = RunDirectory(run).attempts()[-1]["devices"]
    assert set(devices["trainer"]) == {node.device}, devices
    assert ranks < SERVING_RANKS or devices["inference"] == [node.device], devices
    report = status(run)
    assert node.rehearses or report["gpus"]["gpu0"]["memory_mib"], report
    node.run(app, *words, "run.device=cpu", f"run.updates={report['updates'] + 3}")
    assert status(run)["updates"] > report["updates"]
    node.run(app, "export", run, run / "model.onnx")
    size = (run / "model.onnx").stat().st_size
    return f"trained, resumed on a CPU, and exported {size:,} bytes"


def life_cycles(node):
    write_moving_squares(images := node.scratch / "images")
    runs = {
        "gomoku": ("gomoku", SERVING_RANKS, "trainer.ranks=1", "gate.last_seconds=1"),
        "actor-critic": ("actor_critic", SERVING_RANKS, "trainer.count=1"),
        "unizero": ("unizero", 2, "model.dropout=0.1"),
        "sac": ("robot", 2),
        "ppo": ("robot", 1, "algorithm.name=ppo", "ppo.rollout=64"),
        "autoencoder": (
            "robot.autoencoder",
            1,
            f"dataset.dir={images}",
            "model.width=0.25",
            "learning.batch=4",
        ),
    }
    if torch.cuda.device_count() > 1:  # One trainer for each, which sum by NCCL.
        runs["nccl"] = ("robot.autoencoder", 2, *runs["autoencoder"][2:])
    return {"growth": (growth, node)} | {name: (life_cycle, node, *words) for name, words in runs.items()}


def compile_release(node, app):
    run = tempfile.mkdtemp(dir=node.scratch)
    node.run(app, f"tests/{app}/tiny.yaml", f"run.dir={run}", "run.device=cpu", tree=node.release)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--release", type=lambda name: Path(name).absolute())
    parser.add_argument("--only", choices=["checks", "rates"])
    parser.add_argument("--rehearse", action="store_true")
    options = parser.parse_args()
    if not (options.rehearse or torch.cuda.is_available()):
        parser.error("torch finds no GPU. --rehearse tries the script without one.")
    with machine_to_ourselves(), tempfile.TemporaryDirectory() as scratch:
        node = Node(scratch, options)
        torch_device(node.device, 1)
        print("CPU" if options.rehearse else torch.cuda.get_device_name(), f"and torch {torch.__version__}")
        # Nothing here is timed, so it all runs side by side. It compiles the kernels too.
        side_by_side = life_cycles(node) if options.only != "rates" else {}
        if options.release and options.only != "checks":
            for app in ("gomoku", "actor_critic", "unizero"):
                side_by_side[f"compiling the release's {app}"] = compile_release, node, app
        with ThreadPoolExecutor(2 if options.rehearse else 16) as pool:
            for name, call in side_by_side.items():
                pool.submit(node.step, name, *call)
            for name in cases.CASES if options.only != "rates" else ():
                node.timed_step(name, agreement, node, name)
        for name, measure in gpu_rates.MEASUREMENTS.items() if options.only != "checks" else ():
            print(f"Measuring {name}:", flush=True)
            node.timed_step(name, measure, node)
        # These come last, in case they leave CUDA unusable.
        node.step("a dropped graph", dropped_graph, node)
        node.step("a failed capture", failed_capture, node)
    print(f"Failed: {', '.join(node.failed)}" if node.failed else "Nothing failed.")
    sys.exit(bool(node.failed))


if __name__ == "__main__":
    main()
