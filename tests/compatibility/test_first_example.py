"""The example application as it was first released, unchanged, which stands for users' own."""

import gymnasium
import numpy as np
import pytest

from hpcrl.runtime.store.models import read_model
from hpcrl.tools.status import status
from tests import launch

EXAMPLE = "tests.compatibility.cross_entropy"


def test_its_help_names_it():
    assert f"python -m {EXAMPLE} config" in launch.run(EXAMPLE, "--help").stdout


@pytest.mark.parametrize(("elite", "learns"), [(0.25, True), (1, False)], ids=["selection", "control"])
def test_it_learns_cartpole_by_selection(tmp_path, elite, learns):
    launch.run(EXAMPLE, f"run.dir={tmp_path}", f"elite={elite}", "run.updates=6")
    weights = read_model(launch.checkpoints(tmp_path)[-1]).model["mean"]
    env, steps = gymnasium.make("CartPole-v1"), 0
    for seed in range(5):
        (observation, _), over = env.reset(seed=seed), False
        while not over:
            observation, _, fell, cut, _ = env.step(int(np.argmax(weights @ observation)))
            steps, over = steps + 1, fell or cut
    assert (steps / 5 > 400) == learns


def test_it_resumes_on_other_ranks(tmp_path):
    launch.run(EXAMPLE, f"run.dir={tmp_path}", "run.updates=1", ranks=3)
    assert "1 updates" in launch.run(EXAMPLE, f"run.dir={tmp_path}", "run.updates=2").stderr
    assert (status(tmp_path)["attempts"], status(tmp_path)["updates"]) == (2, 2)
