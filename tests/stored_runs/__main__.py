"""Store the runs of a release. Its own code trains, plays, exports and resumes them."""

import argparse
import json
import lzma
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import h5py

from tests import format1, launch
from tests.stored_runs import FOLDER, StoredRun, fingerprint

COMMON = "run.dir=run run.steps=null run.threads=1 run.device=cpu"
BOARD = (
    "run.updates=50 selfplay.games=4 search.simulations=4 replay.start=100 replay.window=1000 gate.pairs=1 "
    "gate.max_pairs=1 gate.simulations=2 monitor.games=2 monitor.simulations=2"
)
ACTOR_CRITIC = "run.updates=12 actor.games=4 eval.episodes=2 eval.max_steps=10"
ROBOT = "run.updates=50 eval.episodes=2 eval.selection_episodes=2"
# A message of ten steps earns one update.
SAC = f"{ROBOT} sac.warm_up=100 sac.buffer=1000 sac.batch=32 sac.updates_per_step=0.1"
PENDULUM = "env.id=Pendulum-v1 env.max_steps=20"
DATASET = "camera.width=40 camera.height=32 camera.antialias=1 dataset.sequences=8 dataset.frames=3"
# By name, the application and its settings. They make a run short, and leave its network alone.
CASES = {
    "gomoku": ("gomoku", f"{BOARD} monitor.playouts=20"),
    "alphazero": ("alphazero", BOARD),
    "unizero": (
        "unizero",
        "env.ids=[CartPole-v1,Pendulum-v1] run.updates=20 collect.games=2 search.simulations=4 "
        "replay.capacity=1000 learning.batch=16 eval.episodes=1 eval.max_steps=10",
    ),
    "ncnes": ("ncnes", "run.updates=4 env.max_steps=50 evolution.samples=6 test.episodes=2"),
    "actor_critic-vtrace": ("actor_critic", f"{ACTOR_CRITIC} env.id=CartPole-v1 learning.method=vtrace"),
    "actor_critic-ppo": ("actor_critic", f"{ACTOR_CRITIC} env.id=CartPole-v1 learning.method=ppo"),
    "actor_critic-memory": ("actor_critic", f"{ACTOR_CRITIC} env.id=CartPole-v1 model.memory=gru"),
    "actor_critic-convolutions": ("actor_critic", f"{ACTOR_CRITIC} env.id=Strategy-v0 actor.rollout=10"),
    "robot-sac-goals": ("robot", f"{SAC} env.id=PandaReach-v3 env.max_steps=10"),
    "robot-sac": ("robot", f"{SAC} {PENDULUM}"),
    "robot-ppo": ("robot", f"{ROBOT} {PENDULUM} algorithm.name=ppo ppo.rollout=64 ppo.epochs=1"),
    "robot-autoencoder": ("robot.autoencoder", "dataset.dir=dataset run.updates=2 learning.batch=2"),
}
# What a release has instead. None means that it lacks the case.
EXCEPTIONS = {
    "24abf18/alphazero": None,
    "24abf18/actor_critic-ppo": None,
    "24abf18/actor_critic-memory": None,
    "24abf18/robot-sac": "sac.hidden=[32,32]",  # Its own would take 2.5 MB. The goal task has the defaults.
}
LEARNED = r"trainer/0/(model|unaveraged|learner/targets)/|evaluator/0/population/(mean|deviation)"


def record(stored, app, words, checkout, scratch):
    module = f"hpcrl.{app}"
    options = {"cwd": scratch, "env": {"PYTHONPATH": str(checkout)}, "timeout": 900}
    if app == "robot.autoencoder":
        launch.run("hpcrl.robot", "collect", "dataset", *DATASET.split(), **options)
    launch.run(module, *COMMON.split(), *words, **options)
    shutil.rmtree(scratch / "run/tensorboard")
    archive = compressed(scratch)

    launch.run(module, "export", "run", "model.onnx", **options)
    outputs = format1.outputs(scratch / "model.onnx", format1.BATCH)
    tasks = {"unizero": ["CartPole-v1", "Pendulum-v1"], "robot.autoencoder": []}.get(app, [None])
    played = [play(task, checkout, scratch) for task in tasks]

    updates = json.loads((scratch / "run/status.json").read_text())["updates"]
    before, samples = learned_arrays(scratch / "run"), []
    for name in ("first", "second"):
        copy = shutil.copytree(scratch / "run", scratch / name)
        launch.run(module, f"run.dir={name}", f"run.updates={updates + 1}", **options)
        assert json.loads((copy / "status.json").read_text())["updates"] == updates + 1
        samples.append(fingerprint.sample(before, learned_arrays(copy)))

    recorded = {
        "app": app,
        "updates": updates,
        "played": played,
        "exported": {name: values.astype(float).round(6).tolist() for name, values in outputs.items()},
        "is_repeatable": samples[0] == samples[1],
        "next_update": samples[0],
    }
    stored.archive.parent.mkdir(exist_ok=True)
    stored.archive.write_bytes(archive)
    (FOLDER / f"{stored}.json").write_text(json.dumps(recorded, separators=(",", ":")) + "\n")


def compressed(directory):
    """Return a folder as .tar.xz, which stores a checkpoint's many copies of one model once."""
    with tempfile.TemporaryFile() as file:
        with tarfile.open(fileobj=file, mode="w") as archive:
            for path in sorted(directory.rglob("[!.]*")):
                archive.add(path, path.relative_to(directory), recursive=False)
        file.seek(0)
        return lzma.compress(file.read(), filters=[{"id": lzma.FILTER_LZMA2, "lc": 0, "lp": 2}])


def play(task, checkout, scratch):
    command = [sys.executable, "-P", FOLDER / "playing.py", "run", json.dumps(task)]
    environment = launch.environment(PYTHONPATH=str(checkout))
    return launch.last_json(
        subprocess.run(command, env=environment, cwd=scratch, stdout=subprocess.PIPE, text=True, check=True)
    )


def learned_arrays(run):
    """Return what the newest checkpoint has learned, as it is stored, with no migration."""

    def tree(group):
        return {
            name: tree(item) if isinstance(item, h5py.Group) else item[...] for name, item in group.items()
        }

    with h5py.File(launch.checkpoints(run)[-1]) as file:
        arrays = fingerprint.float_arrays(tree(file["roles"]))
    return {path: array for path, array in arrays.items() if re.match(LEARNED, path)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="the release's code, in a folder named after its commit")
    checkout = parser.parse_args().checkout.absolute()
    for name, (app, settings) in CASES.items():
        stored = StoredRun(checkout.name, name)
        instead = EXCEPTIONS.get(str(stored), "")
        if instead is not None and not stored.archive.exists():
            with tempfile.TemporaryDirectory() as scratch:
                record(stored, app, [*settings.split(), *instead.split()], checkout, Path(scratch))
            print(f"{stored}: {stored.archive.stat().st_size / 1e6:.2f} MB", flush=True)


main()
