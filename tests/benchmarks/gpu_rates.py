"""The rates that gpu.py measures. Each is of a whole run, over the second half of its time."""

import multiprocessing
import tempfile
import time
from collections import deque

import numpy as np

from hpcrl.actor_critic.config import EnvSettings
from hpcrl.actor_critic.envs import make_envs
from hpcrl.alphazero.selfplay import SelfPlay
from hpcrl.gomoku.config import Board, GomokuConfig, Network
from hpcrl.gomoku.training import Gomoku
from hpcrl.nn.devices import pinned_array
from hpcrl.runtime.comm.world import finish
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
NARROW = "model.width=16", "model.image_layers=1", "learning.batch=4"  # For a rehearsal.


def timed_run(node, app, seconds, *words, ranks=1, tree=launch.ROOT):
    """Return the run's directory, and a function that gives a rising metric's rate."""
    run = tempfile.mkdtemp(dir=node.scratch)
    ranks, seconds = (min(ranks, 5), 6) if node.rehearses else (ranks, seconds)
    budget = "run.steps=null", f"run.minutes={seconds / 60}", "run.log_seconds=0.5"
    log = node.run(app, *words, *budget, f"run.dir={run}", ranks=ranks, tree=tree).stderr
    assert "CUDA graph" not in log, log

    def rate(metric):
        rows = [row for row in RunDirectory(run).metrics() if metric in row]
        first, *_, last = (row for row in rows if seconds / 2 <= row["seconds"] <= seconds)
        return (last[metric] - first[metric]) / (last["seconds"] - first["seconds"])

    return run, rate


def load_of(run):
    report = status(run)
    busy = {name: part["busy"] or 0 for name, part in (report["roles"] | report["gpus"]).items()}
    shares = ", ".join(f"{name} {share:.0%}" for name, share in busy.items())
    return f"busy: {shares}; limit: {report['limited_by']}"


def compared(ours, theirs, unit, whose, target=None):
    aim = f", where the target is {target}" if target else ""
    ratio = ours / theirs if theirs else np.inf
    return f"\n  {theirs:,.1f} {unit} a second by {whose}: {ratio:.2f} times that{aim}"


def bare_network(node):
    """Return the most positions a second at any batch size, with leaves that self-play has met."""
    config = GomokuConfig(board=Board(size=15), network=Network(blocks=8, channels=64))
    game, games = Gomoku(config), 16 if node.rehearses else 256
    network = game.inference(game.starting_weights(), node.device, 1)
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
    brief = "gate.last_seconds=0", "replay.start=2000"
    games = ["selfplay.games=8"] if node.rehearses else []
    words = "configs/gomoku/gpu.yaml", *brief, *games, *node.on_gpu
    run, rate = timed_run(node, "gomoku", 24, *words, ranks=CORES)
    moves, positions = rate("steps"), rate("inference0/positions" if node.rehearses else "gpu0/positions")
    report = f"{moves:,.0f} moves and {positions:,.0f} positions a second; {load_of(run)}"
    report += compared(positions, bare_network(node), "positions", "the bare network", 0.7)
    # Few games at once, as a long run would have for its length, or none would end in time.
    words = *GOMOKU, *brief, "selfplay.games=32", "run.device=cpu"
    _, rate = timed_run(node, "gomoku", 20, *words, ranks=CORES)
    report += compared(moves, rate("steps"), "moves", "the cores alone", 5)
    if node.release:
        words = *GOMOKU, "selfplay.games=64"
        _, rate = timed_run(node, "gomoku", 24, *words, ranks=CORES, tree=node.release)
        report += compared(moves, rate("steps"), "moves", "the release")
    return report


def emulator_steps(seconds):
    """Return one core's steps a second, with random actions."""
    envs, rng = make_envs(EnvSettings(id=PONG), 4), np.random.default_rng(0)
    finish(envs.reset(range(4)))
    began, steps = time.monotonic(), 0
    while time.monotonic() < began + seconds:
        steps += len(finish(envs.step(rng.integers(envs.spaces.outputs, size=4))).rewards)
    return steps / (time.monotonic() - began)


def pong(node):
    words = f"env.id={PONG}", "actor.games=8", "eval.last_seconds=0"
    run, rate = timed_run(node, "actor_critic", 12, *words, *node.on_gpu, ranks=CORES)
    steps = rate("steps")
    cores = 2 if node.rehearses else CORES
    with multiprocessing.get_context("spawn").Pool(cores) as pool:
        bare = sum(pool.map(emulator_steps, [4] * cores, chunksize=1))
    report = f"{steps:,.0f} steps a second; {load_of(run)}" + compared(
        steps, bare, "steps", "the emulators", 0.6
    )
    _, rate = timed_run(node, "actor_critic", 8, *words, "run.device=cpu", ranks=CORES)
    report += compared(steps, rate("steps"), "steps", "the cores alone")
    if node.release:
        _, rate = timed_run(node, "actor_critic", 8, *words, ranks=CORES, tree=node.release)
        report += compared(steps, rate("steps"), "steps", "the release")
    return report


def unizero_rates(node, tree):
    """Return updates and simulations a second on one game, each from a run that does little else."""
    words = "configs/unizero/atari.yaml", f"env.ids=[{PONG}]", "replay.capacity=20000", "run.threads=4"
    words += "eval.seconds=0.01", "eval.episodes=1", *(NARROW if node.rehearses else ["run.device=cuda"])
    updating_only = "learning.updates_per_round=1e6", *([] if node.rehearses else ["collect.games=64"])
    _, updating = timed_run(node, "unizero", 12, *words, *updating_only, tree=tree)
    searching_only = "learning.updates_per_round=null", "learning.updates_per_step=1e-9", "collect.steps=2"
    _, searching = timed_run(node, "unizero", 6, *words, *searching_only, tree=tree)
    return updating("updates"), SIMULATIONS * searching("steps")


def unizero(node):
    updates, simulations = unizero_rates(node, launch.ROOT)
    report = f"{updates:,.1f} updates, or {simulations:,.0f} simulations, a second"
    if node.release:
        theirs = unizero_rates(node, node.release)
        report += compared(updates, theirs[0], "updates", "the release", 3)
        report += compared(simulations, theirs[1], "simulations", "the release", 5)
    return report


MEASUREMENTS = {"gomoku's rates": gomoku, "pong's rates": pong, "unizero's rates": unizero}
