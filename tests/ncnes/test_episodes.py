import json

import gymnasium
import numpy as np
import pytest

from hpcrl.envs import spaces
from hpcrl.ncnes.config import NcnesConfig
from hpcrl.ncnes.episodes import EpisodeRunner
from hpcrl.ncnes.networks.architecture import Individual
from hpcrl.runtime.comm.group import finish
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.runner.resolve import build
from tests.ncnes.tasks import Composite


def random_policies(runner, count):
    weights = np.random.default_rng(0).normal(size=(count, runner.architecture.size)).astype(np.float32)
    return [Individual(row, runner.initial_normalisation()) for row in weights]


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
