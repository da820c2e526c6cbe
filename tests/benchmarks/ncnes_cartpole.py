"""Does a distribution's mean learn CartPole-v1 within a million steps, where a control with zero rates fails?

Samples are never judged: in the control, too, one of them reaches 500 by luck.
"""

import argparse
import csv
import itertools
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import numpy as np

import hpcrl
from hpcrl.runtime.progress import plain_table
from tests import launch
from tests.benchmarks.ncnes_task import episode_scores

FORMS = {"NCNES": (), "zero rates": ("evolution.mean_rate=0", "evolution.deviation_rate=0")}


def train(form, seed):
    with tempfile.TemporaryDirectory() as directory:
        settings = f"run.dir={directory}", f"run.seed={seed}", *FORMS[form]
        launch.run("hpcrl.ncnes", "configs/ncnes/cartpole.yaml", *settings, timeout=1800)
        curve = list(csv.DictReader(Path(directory, "curve.csv").read_text().splitlines()))
        final_mean = hpcrl.load(launch.checkpoints(directory)[-1])
    reached = next((int(row["steps"]) for row in curve if float(row["mean_score"]) >= 475), None)
    highest = max(float(row["mean_score"]) for row in curve)
    final = np.mean(episode_scores(gymnasium.make("CartPole-v1"), final_mean.act, range(30)))
    return [form, seed, "never" if reached is None else reached, highest, float(final)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    seeds = parser.parse_args().seeds
    with ThreadPoolExecutor(2) as pool:  # Nothing here is timed, so the machine can be shared.
        rows = list(pool.map(train, *zip(*itertools.product(FORMS, seeds), strict=True)))
    print(plain_table([["form", "seed", "steps to 475", "highest test of a mean", "final mean"], *rows]))
    learned = sum(row[2] != "never" and row[2] <= 1e6 for row in rows if row[0] == "NCNES")
    failed = sum(max(row[3:]) < 250 for row in rows if row[0] == "zero rates")
    print(f"Reached 475: {learned} of {len(seeds)}. Controls under 250: {failed} of {len(seeds)}.")


if __name__ == "__main__":
    main()
