import json

import gymnasium
import numpy as np
import pytest

from hpcrl.envs import spaces
from hpcrl.envs.atari import AtariGame
from hpcrl.ncnes.atari.env import AreaResize, SeededAtari
from hpcrl.ncnes.config import NcnesConfig
from hpcrl.ncnes.episodes import EpisodeRunner
from hpcrl.ncnes.model import Individual
from hpcrl.runtime.comm.world import finish
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.runner.resolve import build
from tests.ncnes.tasks import Composite


def random_policies(runner, count):
    weights = np.random.default_rng(0).normal(size=(count, runner.architecture.size)).astype(np.float32)
    return [Individual(row, runner.initial_calibration()) for row in weights]


def test_episodes_side_by_side_equal_a_plain_loop():
    runner = EpisodeRunner(build(NcnesConfig, {"policy.hidden": [], "policy.normalise_observations": True}))
    policies = random_policies(runner, 8)
    outcomes = finish(runner.run(policies, range(8)))
    assert len(set(outcomes["steps"])) > 3
    env = gymnasium.make("CartPole-v1")
    for seed, policy in enumerate(policies):
        matrix, bias = policy.weights[:8].reshape(2, 4), policy.weights[8:]
        observation, seen, over = env.reset(seed=seed)[0], [], False
        while not over:
            seen.append(observation)
            observation, _, terminated, truncated, _ = env.step((matrix @ observation + bias).argmax())
            over = terminated or truncated
        assert outcomes["scores"][seed] == outcomes["steps"][seed] == len(seen)
        moments = [np.power(seen, power, dtype=float).sum(axis=0) for power in range(3)]
        np.testing.assert_allclose(outcomes["moments"][seed], moments)


def test_every_kind_of_space_is_played_and_an_endless_task_is_cut():
    runner = EpisodeRunner(
        build(NcnesConfig, {"env.id": "tests.ncnes.tasks:Composite-v0", "env.max_steps": 4})
    )
    assert finish(runner.run(random_policies(runner, 20), range(20)))["steps"].tolist() == [4] * 20


def test_outputs_become_the_parts_of_an_action_in_order():
    space = spaces.rebuild(json.loads(json.dumps(spaces.describe(Composite.action_space, bounds=True))))
    (action,) = spaces.decoder(space)(np.float32([[0, 1, 5, 2, 3, -0.5, 9, 0.4, -1, 1]]))
    assert action["levers"].tolist() == [2, -1] and action["switches"].tolist() == [0, 1]
    assert [part.tolist() for part in action["motor"]] == [[2, 8], [2]]
    assert Composite.action_space.contains(action)


def test_a_space_of_no_fixed_size_is_refused():
    with pytest.raises(UsageError, match="Text space"):
        spaces.describe(gymnasium.spaces.Text(5), bounds=False)


@pytest.mark.parametrize("height", [210, 214, 250])
def test_resizing_averages_over_areas(height):
    screen = np.random.default_rng(0).integers(256, size=(height, 160), dtype=np.uint8)
    rows = screen.repeat(84, axis=0).reshape(84, height, 160).mean(axis=1)
    expected = rows.repeat(84, axis=1).reshape(84, 84, 160).mean(axis=2)
    assert np.abs(AreaResize(height, 160)(screen) - expected).max() <= 0.5001


def test_atari_is_the_game_that_ale_py_preprocesses():
    pytest.importorskip("ale_py")
    theirs, ours = AtariGame("space_invaders"), SeededAtari("space_invaders", max_steps=200)
    noops = theirs.reset(seed=1)[1]["episode_frame_number"]
    ours.reset(seed=next(s for s in range(999) if np.random.default_rng(s).integers(1, 31) == noops))
    score = 0
    for step, action in enumerate(np.random.default_rng(0).integers(6, size=200), 1):
        (observation, reward, _, truncated, info), expected = ours.step(action), theirs.step(action)
        assert np.abs(observation.astype(int) - expected[0]).max() <= 1  # A half may round either way.
        assert (reward, info, truncated) == (expected[1], expected[4], step == 200)
        score += reward
    assert score >= 5


@pytest.mark.parametrize("game", ["pong", "beam_rider", "enduro"])
def test_an_atari_episode_does_not_depend_on_the_one_before(game):
    pytest.importorskip("ale_py")
    env = SeededAtari(game, max_steps=1000)

    def play(seed, steps):
        actions = np.random.default_rng(seed).integers(env.action_space.n, size=steps)
        return np.stack([env.reset(seed=seed)[0], *(env.step(action)[0] for action in actions)])

    first, other = play(1, 60), play(2, 150)
    np.testing.assert_array_equal(play(1, 60), first)
    assert (other[:61] != first).any()
