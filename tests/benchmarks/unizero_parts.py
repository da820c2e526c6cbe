"""What UniZero's parts are worth: python -m tests.benchmarks.unizero_parts DIRECTORY [control] [minatar].

Short runs of a config, on one rank each, are scored on fresh episodes with the search and without it.
"""

import concurrent.futures
import itertools
import sys
from pathlib import Path

from tests import launch
from tests.benchmarks.harness import machine_to_ourselves

SEEDS = 0, 1
STEPS = {"control": 64_000, "minatar": 150_000}
EPISODES = {"control": 8, "minatar": 20}
VARIANTS = {
    "defaults": "",
    "reanalysis": "replay.reanalyze_share=0.25",
    "balancing": "tasks.allocate=true tasks.weigh_by_return=true tasks.temperature_updates=500",
}


def measure(directory, config, variant, seed):
    run, steps = Path(directory, f"{config}-{variant}-{seed}").absolute(), STEPS[config]
    words = f"run.dir={run} run.seed={seed} run.steps={steps} eval.every_steps={steps // 4} eval.episodes=2"
    words = "run.threads=1", *words.split(), *VARIANTS[variant].split()
    launch.run("hpcrl.unizero", f"configs/unizero/{config}.yaml", *words, timeout=3600)
    line = f"{config}, {variant}, seed {seed}: {launch.metrics(run)[-1]['cpu_seconds']:.0f} CPU-seconds"
    players = {"search": [], "policy head": ["eval.simulations=0"]}
    for player in players if variant == "defaults" else ["search"]:
        words = "run.threads=1", f"eval.episodes={EPISODES[config]}", *players[player]
        tasks = launch.last_json(launch.run("hpcrl.unizero", "eval", launch.checkpoints(run)[-1], *words))[
            "tasks"
        ]
        line += f"; {player} " + " ".join(f"{task['mean_return']:.3g}" for task in tasks.values())
    print(line, flush=True)


def main(directory, *configs):
    runs = itertools.product(configs or STEPS, VARIANTS, SEEDS)
    with machine_to_ourselves(), concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda run: measure(directory, *run), runs))


if __name__ == "__main__":
    main(*sys.argv[1:])
