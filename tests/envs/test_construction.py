import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control.cartpole import CartPoleEnv, CartPoleVectorEnv

from hpcrl.envs import construction
from hpcrl.runtime.errors import UsageError
from tests import launch


def test_a_task_plays_as_gymnasium_makes_it():
    ours, theirs = construction.make_env("Acrobot-v1"), gymnasium.make("Acrobot-v1")
    np.testing.assert_array_equal(ours.reset(seed=3)[0], theirs.reset(seed=3)[0])
    np.testing.assert_array_equal(ours.step(2)[0], theirs.step(2)[0])


def test_an_id_without_a_version_means_the_newest():
    assert construction.find_spec("CartPole").id == "CartPole-v1"


def test_vectors_are_native_and_reset_on_the_next_step():
    assert construction.make_vector_env("Acrobot-v1", 3) is None
    games = construction.make_vector_env("CartPole-v1", 3, max_episode_steps=2)
    games.reset(seed=0)
    steps = [games.step(np.zeros(3, int)) for _ in range(3)]
    assert [step[3].tolist() for step in steps] == [[False] * 3, [True] * 3, [False] * 3]
    assert steps[1][1].all() and not steps[2][1].any()


def test_a_module_prefix_imports_the_users_own_task(tmp_path, monkeypatch):
    (tmp_path / "my_own_tasks.py").write_text(
        "import gymnasium\n"
        "gymnasium.register('Brief-v0', 'gymnasium.envs.classic_control:CartPoleEnv', max_episode_steps=1)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    env = construction.make_env("my_own_tasks:Brief-v0")
    env.reset(seed=0)
    assert env.step(0)[3]


@pytest.mark.parametrize(
    ("env_id", "advice"),
    [
        ("Cartpole-v1", "Did you mean CartPole-v1?"),
        ("CartPole-v7", "Did you mean CartPole-v1?"),
        ("not an id", "no such environment"),
        ("no_such_module:Task-v0", "PYTHONPATH"),
    ],
)
def test_a_bad_id_is_explained(env_id, advice):
    with pytest.raises(UsageError, match=advice):
        construction.make_env(env_id)


def test_a_missing_extra_gives_its_install_line():
    script = """
import sys
sys.modules.update(ale_py=None, mujoco=None)  # Importing them now fails, as if they were not installed.
from hpcrl.envs.construction import UsageError, make_env
for env_id in ("ALE/Pong-v5", "Swimmer-v5"):
    try:
        make_env(env_id)
    except UsageError as error:
        print(error)
"""
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=launch.environment(), check=True
    )
    atari, mujoco = result.stdout.splitlines()
    assert atari.endswith("pip install '.[atari]'") and mujoco.endswith("pip install '.[mujoco]'")


class OnlyLeft(CartPoleEnv):
    def action_masks(self):
        return [True, False]


def test_a_vector_form_that_lacks_the_masks_is_not_used():
    gymnasium.register("OnlyLeft-v0", OnlyLeft, vector_entry_point=CartPoleVectorEnv)
    assert construction.make_vector_env("OnlyLeft-v0", 3) is None
