"""Runs that earlier releases stored still act, export and go on learning as they did there."""

import contextlib
import re

import numpy as np
import pytest

import hpcrl
from hpcrl import migrations
from hpcrl.rl.on_policy.roles import actor
from hpcrl.runtime.store import storage
from hpcrl.runtime.store.rundir import RunDirectory
from hpcrl.tools.status import status
from tests import format1, launch, stored_runs
from tests.stored_runs import fingerprint, playing, robot_rollouts

EQUAL = 0.02  # The error allowed in any tensor's change, as a share of that change.
# These runs' next gradient is not their release's, for the reason given. Nine tenths of a step of Adam come
# from its stored moments, so the median tensor must still move much as it did there.
SIMILAR = 0.5
OTHER_GRADIENT = {
    "24abf18/unizero": "Its latent loss also flowed through the skip connection.",
}
# Statistics of inputs and rewards. They are compared where they are still stored as the same numbers.
NORMALISATION = r"(scales?|shift|centre|limit)$"
# The robot's PPO now also counts each episode's last observation among its inputs: 3 more beside 64.
OTHER_STATISTICS = {"c46a48f/robot-ppo": ("input.shift", "input.scale")}
# A softmax follows these biases, so their gradient is only rounding, which Adam enlarges.
NO_GRADIENT = {"gomoku": r"/policy\.bias$", "robot.autoencoder": r"/blocks\.6\.convolution\.bias$"}


@pytest.fixture(params=stored_runs.RUNS, ids=str)
def stored(request):
    return request.param


def test_the_model_acts_and_exports_as_in_its_release(stored, tmp_path):
    run, recorded = stored.unpack(tmp_path), stored.recorded
    for played in recorded["played"]:
        actions = playing.chosen_actions(run, played["task"], played["episodes"])
        np.testing.assert_allclose(actions, played["actions"], atol=1e-4)
    exported = format1.exported_outputs(recorded["app"], run, tmp_path, format1.BATCH)
    for name, values in recorded["exported"].items():
        np.testing.assert_allclose(exported[name], values, atol=1e-4, rtol=1e-4)


def test_the_run_resumes_unchanged_and_its_next_update_is_that_of_its_release(stored, tmp_path, monkeypatch):
    errors = errors_of_the_next_update(stored, tmp_path, monkeypatch)

    assert RunDirectory(tmp_path / "run").attempts()[-1]["changed"].keys() == {"run.updates"}
    assert not too_large(stored, errors)


@pytest.mark.parametrize("release", ["24abf18", "c46a48f"])
def test_the_robots_ppo_resumes_with_its_own_collector(release, tmp_path):
    stored = stored_runs.StoredRun(release, "robot-ppo")
    run, updates = stored.unpack(tmp_path), stored.recorded["updates"] + 2
    hpcrl.train("robot", {"run.dir": run, "run.updates": updates})
    assert (status(run)["state"], status(run)["updates"]) == ("finished", updates)


# NCNES has no moments.
CONTROLS = [
    pytest.param(run, id=str(run), marks=() if str(run) == "c46a48f/robot-sac" else pytest.mark.slow)
    for run in stored_runs.RUNS
    if run.name != "ncnes"
]


@pytest.mark.parametrize("stored", CONTROLS)
def test_a_migration_that_permutes_the_moments_of_adam_is_caught(stored, tmp_path, monkeypatch):
    def permute(tree):
        if {"mean", "square"} <= tree.keys():
            for name in ("mean", "square"):
                tree[name] = np.roll(tree[name], tree[name].size // 3)
        for value in tree.values():
            if isinstance(value, dict):
                permute(value)

    def faulty_upgrade(tree):
        if tree["format_version"] == 1:
            permute(tree)
        return migrations.upgrade(tree)

    monkeypatch.setattr(storage, "upgrade", faulty_upgrade)

    assert too_large(stored, errors_of_the_next_update(stored, tmp_path, monkeypatch))


def too_large(stored, errors):
    assert stored.recorded["is_repeatable"]
    if str(stored) in OTHER_GRADIENT:
        return errors if np.median(list(errors.values())) > SIMILAR else {}
    other = OTHER_STATISTICS.get(str(stored), ())
    allowed = {name: SIMILAR if name.endswith(other) else EQUAL for name in errors}
    return {name: error for name, error in errors.items() if error > allowed[name]}


def errors_of_the_next_update(stored, directory, monkeypatch):
    """Resume for one update, and return each sampled tensor's error, by its name in the release."""
    run, recorded = stored.unpack(directory), stored.recorded
    before = newest_arrays(run)
    if stored.name == "robot-ppo":
        monkeypatch.setattr(actor, "RolloutCollector", robot_rollouts.ReleasedCollector)
    with contextlib.chdir(directory):
        hpcrl.train(recorded["app"], {"run.dir": "run", "run.updates": recorded["updates"] + 1})
    assert (status(run)["state"], status(run)["updates"]) == ("finished", recorded["updates"] + 1)

    pairs = recorded["next_update"]
    if pattern := NO_GRADIENT.get(recorded["app"]):
        pairs = {name: pairs[name] for name in pairs if not re.search(pattern, name)}
    found = fingerprint.found_changes(pairs, before, newest_arrays(run))
    lost = {name for name in pairs if np.isnan(found[name]).any()}
    assert not {name for name in lost if not re.search(NORMALISATION, name)}
    return {name: fingerprint.relative_error(pairs[name], found[name]) for name in pairs.keys() - lost}


def newest_arrays(run):
    return fingerprint.float_arrays(storage.read(launch.checkpoints(run)[-1])["roles"])
