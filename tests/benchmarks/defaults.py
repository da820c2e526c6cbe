"""Measure the defaults: python -m tests.benchmarks.defaults DIRECTORY [NAME[=MINUTES] ...].

Each name is a study by `hpcrl sweep`, scored by `hpcrl report`, which also leaves NAME.html in the directory.
It prints a row of figures. The same line again resumes.
"""

import sys
from pathlib import Path
from typing import NamedTuple

from tests import launch
from tests.benchmarks.harness import machine_to_ourselves

LONG = 4 * 3600
RECALL, BLIND = "tests.tasks:Recall-v0", "tests.tasks:BlindPendulum-v0"
WORKSHOP, BOTH = "tests.tasks:Workshop-v0", "tests.tasks:PictureAndVector-v0"
THREE_STEPS = "env.options.delay=3"


class Study(NamedTuple):
    app: str
    task: str
    target: str
    minutes: float  # That the target allows.
    seeds: int
    settings: tuple[str, ...] = ()


STUDIES = {
    "lander": Study("actor_critic", "LunarLander-v3", "200", 4, 3),
    "taxi": Study("actor_critic", "Taxi-v4", "7", 2, 3),
    "breakout": Study("actor_critic", "MinAtar/Breakout-v1", "15", 10, 1),
    "invaders": Study("actor_critic", "MinAtar/SpaceInvaders-v1", "60", 10, 1),
    "asterix": Study("actor_critic", "MinAtar/Asterix-v1", "10", 10, 1),
    "seaquest": Study("actor_critic", "MinAtar/Seaquest-v1", "10", 10, 1),
    "door": Study("actor_critic", "MiniGrid-DoorKey-6x6-v0", "0.9", 10, 2),
    "recall": Study("actor_critic", RECALL, "0.95", 3, 3, ("model.memory=gru",)),
    "forget": Study("actor_critic", RECALL, "chance, 0.5", 3, 3),
    "runner": Study("actor_critic", "HalfCheetah-v5", "3,000", 5, 3),
    "biped": Study("actor_critic", "BipedalWalker-v3", "250", 8, 3),
    "blind": Study("actor_critic", BLIND, "-250", 3, 3, ("model.memory=gru",)),
    "blind-forget": Study("actor_critic", BLIND, "under -250", 3, 3),
    "workshop": Study("actor_critic", WORKSHOP, "29 of 30", 0.1, 3),
    "both": Study("actor_critic", BOTH, "9.5 of 10", 0.2, 3),
    "picture-alone": Study("actor_critic", BOTH, "chance, 5", 0.2, 3, ("env.drop=[swap]",)),
    "vector-alone": Study("actor_critic", BOTH, "chance, 5", 0.2, 3, ("env.drop=[picture]",)),
    "cheetah": Study("robot", "HalfCheetah-v5", "6,000", 20, 2),
    "hopper": Study("robot", "Hopper-v5", "2,500", 20, 2),
    "evolved-hopper": Study("ncnes", "Hopper-v5", "2,000", 15, 2),
    "planned-lander": Study("unizero", "LunarLander-v3", "200", 15, 2),
    "planned-recall": Study("unizero", RECALL, "0.95", 0.3, 1, (THREE_STEPS,)),
    "planned-forget": Study("unizero", RECALL, "chance, 0.5", 0.3, 1, (THREE_STEPS, "model.context=1")),
    "planned-blind": Study("unizero", BLIND, "-250", 1, 1),
    "planned-blind-forget": Study("unizero", BLIND, "under -250", 1, 1, ("model.context=1",)),
}
# The task and the steps with which each application is tried in other units.
UNITS = {
    "actor_critic": ("Acrobot-v1", 50_000),
    "robot": ("Pendulum-v1", 5000),
    "ncnes": ("Acrobot-v1", 200_000),
    "unizero": ("CartPole-v1", 15_000),
}
SCALES = "rewards: 1", "rewards: 1000", "rewards: 0.001", "observations: 100"


def groups(folder, app, seeds, *words):
    seeds = ",".join(map(str, range(seeds)))
    launch.run(
        "hpcrl",
        "sweep",
        app,
        f"run.dir={folder}",
        *words,
        "--vary",
        f"run.seed={seeds}",
        ranks=2,
        timeout=LONG,
    )
    report = launch.run("hpcrl", "report", folder, "--json", "--out", f"{folder}.html", timeout=LONG)
    return launch.last_json(report)["groups"]


def figures(numbers):
    texts = (f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}" for number in numbers)
    return "; ".join(texts).replace("-", "\N{MINUS SIGN}")


def learning_cells(folder, study, minutes):
    words = f"env.id={study.task}", f"run.minutes={minutes}", *study.settings, "--ranks-per-trial", 2
    (group,) = groups(folder, study.app, study.seeds, *words)
    totals = [{k: v for row in launch.metrics(run) for k, v in row.items()} for run in group["directories"]]
    steps = figures(total["steps"] for total in totals)
    if study.app == "ncnes":
        shares = (total["steps"] / (total["steps"] + total["test_frames"]) for total in totals)
        steps += f", which are {' and '.join(f'{share:.0%}' for share in shares)} of all"
    task = " ".join([study.task, *(f"`{word}`" for word in study.settings)])
    return [
        f"`{study.app}`",
        task,
        f"{study.target} in {study.minutes}",
        f"{minutes:g}",
        figures(group["scores"]),
        steps,
    ]


def units_cells(folder, app):
    task, steps = UNITS[app]
    options = ",".join(f"{{task: {task}, {scale}}}" for scale in SCALES)
    words = "env.id=tests.tasks:Rescaled-v0", f"run.steps={steps}", "--vary", f"env.options={options}"
    scores = {}
    for group in groups(folder, app, 3, *words):
        given = group["settings"]["env.options"]
        name = next(f"{key}: {value}" for key, value in given.items() if key != "task")
        scores[name] = figures(score / given.get("rewards", 1) for score in group["scores"])
    return [f"{task}, {steps:,} steps", *(scores[scale] for scale in SCALES)]


def print_row(name, cells):
    print(f"| `{name}` | {' | '.join(map(str, cells))} |", flush=True)


def main(directory, *names):
    with machine_to_ourselves():
        for word in names or [*STUDIES, *(f"units-{app}" for app in UNITS)]:
            name, _, minutes = word.partition("=")
            folder = Path(directory, name).absolute()
            if study := STUDIES.get(name):
                print_row(name, learning_cells(folder, study, float(minutes or study.minutes)))
            else:
                print_row(name, units_cells(folder, name.removeprefix("units-")))


if __name__ == "__main__":
    main(*sys.argv[1:])
