"""Does a distribution's mean learn CartPole-v1 within a million steps, where a control with zero rates fails?

Samples are never judged: in the control, too, one of them reaches 500 by luck. The final means of all
processes are scored outside the run, on 30 fixed starts of a plain gymnasium environment.
"""

import argparse
import csv
import dataclasses
import itertools
import tempfile
from pathlib import Path

import gymnasium
import numpy as np

from hpcrl.ncnes.agent import load
from hpcrl.runtime.report.progress import plain_table
from hpcrl.runtime.store.models import read_model
from tests.benchmarks.ncnes_task import episode_scores
from tests.ncnes.runs import last_states, launch_training

# The control's short episodes make about 750 generations, whose tests would cost more than its training.
FORMS = {"NCNES": (), "zero rates": ("evolution.mean_rate=0", "evolution.deviation_rate=0", "test.every=100")}


def final_scores(directory):
    saved, env = read_model(directory), gymnasium.make("CartPole-v1")
    population = last_states(directory)[1]["population"]
    for mean in population["mean"]:
        own = {"weights": {"vector": mean}, "normalisation": {"moments": population["normalisation"]}}
        agent = load(dataclasses.replace(saved, model=saved.model | own), None)
        yield float(np.mean(episode_scores(env, agent.act, range(30))))


def measure(form, seed):
    with tempfile.TemporaryDirectory() as directory:
        launch_training(
            directory, "configs/ncnes/cartpole.yaml", f"run.seed={seed}", *FORMS[form], timeout=None
        )
        curve = csv.DictReader(Path(directory, "curve.csv").read_text().splitlines())
        reached = next((int(row["steps"]) for row in curve if float(row["mean_score"]) >= 475), "never")
        scores = list(final_scores(directory))
    return [form, seed, reached, max(scores), float(np.mean(scores))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    seeds = parser.parse_args().seeds
    # Not timed, so it needs no lock.
    rows = list(itertools.starmap(measure, itertools.product(FORMS, seeds)))
    print(plain_table([["form", "seed", "steps to 475", "best final mean", "average final mean"], *rows]))
    learned = sum(row[2] != "never" and row[2] <= 1e6 and row[3] >= 475 for row in rows if row[0] == "NCNES")
    failed = sum(row[3] < 250 for row in rows if row[0] == "zero rates")
    print(f"Reached 475: {learned} of {len(seeds)}. Controls under 250: {failed} of {len(seeds)}.")


if __name__ == "__main__":
    main()
