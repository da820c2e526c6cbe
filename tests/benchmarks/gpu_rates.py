"""The rates that gpu.py measures. Each is of a whole job, once it has settled."""

import multiprocessing
import tempfile
import time
from collections import deque

import numpy as np

from hpcrl.actor_critic.config import EnvSettings
from hpcrl.actor_critic.envs import make_envs, spaces_of
from hpcrl.alphazero.selfplay import SelfPlay
from hpcrl.gomoku.config import Board, GomokuConfig, Network
from hpcrl.gomoku.training import Gomoku
from hpcrl.nn.devices import pinned_array
from hpcrl.runtime.comm.group import finish
from hpcrl.runtime.store.rundir import RunDirectory
from hpcrl.tools.status import status
from tests import launch

CORES, PONG, SIMULATIONS = 16, "ALE/Pong-v5", 25
GOMOKU = (
    "board.size=15",
    "network.blocks=8",
    "network.channels=64",
    "search.simulations=32",
    "replay.start=2000",
)
NARROW = "model.width=16", "model.image_layers=1", "learning.batch=4", "run.threads=1"  # For a rehearsal.


def job_rate(node, app, counter, seconds, *words, ranks=1, tree=launch.ROOT):
    """Return a counter's rate over `seconds`, from half as long after its first rise, and the status."""
    run = RunDirectory(tempfile.mkdtemp(dir=node.scratch))
    ranks, seconds = (min(ranks, 5), 3) if node.rehearses else (ranks, seconds)
    endless = "run.steps=1e12", "run.log_seconds=0.5", f"run.dir={run.path}"
    with node.start(app, *words, *endless, ranks=ranks, tree=tree) as job:
        job.wait_until(lambda: run.status().get(counter), timeout=90)
        time.sleep(seconds / 2)
        first = run.status()
        job.wait_until(lambda: run.status()["seconds"] >= first["seconds"] + seconds, timeout=60)
        last, report = run.status(), status(run.path)
        assert "CUDA graph" not in job.output(2), job.output(2)
    report["rows"] = [row for row in run.metrics() if row["seconds"] >= first["seconds"]]
    return _rate(first, last, counter), report


def _rate(first, last, name):
    return (last[name] - first[name]) / (last["seconds"] - first["seconds"])


def print_load(rate, unit, report):
    busy = {name: part["busy"] or 0 for name, part in (report["roles"] | report["gpus"]).items()}
    shares = ", ".join(f"{name} {share:.0%}" for name, share in busy.items())
    print(f"  {rate:,.1f} {unit} a second. Busy: {shares}. The limit: {report['limited_by']}.", flush=True)


def compare(ours, theirs, unit, whose, target=None):
    aim = f" The target is {target}." if target else ""
    ratio = ours / theirs if theirs else np.inf
    print(f"  {ratio:.2f} times the {theirs:,.1f} {unit} a second of {whose}.{aim}", flush=True)


def bare_network(node):
    """Return the most positions a second at any batch size, with leaves that self-play has met."""
    config = GomokuConfig(board=Board(size=15), network=Network(blocks=8, channels=64))
    game, games = Gomoku(config), 16 if node.rehearses else 256
    network = game.networks.inference(game.networks.new(), node.device, 1)
    play = SelfPlay(game, config, games, np.random.default_rng(0))
    play.fill(games)
    for _ in range(400):
        play.step(network)
    play.expand_pending()
    leaves, rates = play.searches.select_leaves(), []
    for size in (16, 64) if node.rehearses else (1024, 4096, 16384):
        batch = (np.empty if node.rehearses else pinned_array)((size, *leaves.shape[1:]), np.uint8)
        batch[:] = np.resize(leaves, batch.shape)
        under_way = deque(network.submit(batch) for _ in range(4))  # These include the capture.
        under_way[-1].result()
        under_way, began, count = deque([network.submit(batch)]), time.monotonic(), 0
        while time.monotonic() < began + 0.7:
            under_way.append(network.submit(batch))
            count += len(under_way.popleft().result()[1])
        rates.append(count / (time.monotonic() - began))
    return max(rates)


def gomoku(node):
    games = ["selfplay.games=8"] if node.rehearses else []
    words = "configs/gomoku/gpu.yaml", "replay.start=2000", *games, *node.on_gpu
    moves, report = job_rate(node, "gomoku", "steps", 12, *words, ranks=CORES)
    print_load(moves, "moves", report)
    served = "inference0/positions" if node.rehearses else "gpu0/positions"
    first, *_, last = (row for row in report["rows"] if served in row)
    compare(_rate(first, last, served), bare_network(node), "positions", "the bare network", 0.7)
    # A move counts when its game ends, so slower jobs have fewer games at once.
    words = *GOMOKU, *(games or ["selfplay.games=32"]), "run.device=cpu"
    alone, _ = job_rate(node, "gomoku", "steps", 10, *words, ranks=CORES)
    compare(moves, alone, "moves", "the cores alone", 5)
    if node.release:
        words = *GOMOKU, *(games or ["selfplay.games=128"])
        release, _ = job_rate(node, "gomoku", "steps", 12, *words, ranks=CORES, tree=node.release)
        compare(moves, release, "moves", "the release")


def emulator_steps(seconds):
    """Return one core's steps a second, with random actions."""
    env, rng = EnvSettings(id=PONG), np.random.default_rng(0)
    envs = make_envs(env, spaces_of(env), 4)
    finish(envs.reset(range(4)))
    began, steps = time.monotonic(), 0
    while time.monotonic() < began + seconds:
        steps += len(finish(envs.step(rng.integers(envs.spaces.outputs, size=4))).rewards)
    return steps / (time.monotonic() - began)


def pong(node):
    words, cores = (
        (f"env.id={PONG}", "actor.games=8", "learning.method=vtrace"),
        2 if node.rehearses else CORES,
    )
    steps, report = job_rate(node, "actor_critic", "steps", 6, *words, *node.on_gpu, ranks=CORES)
    print_load(steps, "steps", report)
    with multiprocessing.get_context("spawn").Pool(cores) as pool:
        compare(steps, sum(pool.map(emulator_steps, [3] * cores, chunksize=1)), "steps", "the emulators", 0.6)
    alone, _ = job_rate(node, "actor_critic", "steps", 4, *words, "run.device=cpu", ranks=CORES)
    compare(steps, alone, "steps", "the cores alone")
    if node.release:
        release, _ = job_rate(node, "actor_critic", "steps", 4, *words, ranks=CORES, tree=node.release)
        compare(steps, release, "steps", "the release")


def unizero_rates(node, tree):
    """Return updates and simulations a second on one game, each from a job that does little else."""
    words = (
        "configs/unizero/reference_atari.yaml",
        f"env.ids=[{PONG}]",
        "replay.capacity=20000",
        "run.threads=4",
    )
    words += NARROW if node.rehearses else ("run.device=cuda", "collect.steps=60")
    updates, _ = job_rate(node, "unizero", "updates", 6, *words, "learning.updates_per_round=1e6", tree=tree)
    searching = "learning.updates_per_round=null", "learning.updates_per_step=1e-9", "collect.steps=2"
    steps, _ = job_rate(node, "unizero", "steps", 4, *words, *searching, tree=tree)
    return updates, SIMULATIONS * steps


def unizero(node):
    updates, simulations = unizero_rates(node, launch.ROOT)
    print(f"  {updates:,.1f} updates, or {simulations:,.0f} simulations, a second.", flush=True)
    if node.release:
        theirs = unizero_rates(node, node.release)
        compare(updates, theirs[0], "updates", "the release", 3)
        compare(simulations, theirs[1], "simulations", "the release", 5)


MEASUREMENTS = {"gomoku's rates": gomoku, "pong's rates": pong, "unizero's rates": unizero}
