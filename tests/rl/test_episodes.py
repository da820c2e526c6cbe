"""The shared episode loop and collector, against plain loops over one gymnasium environment."""

import gymnasium
import numpy as np
import pytest

from hpcrl.envs.batch import VectorEnvs
from hpcrl.rl.episodes import env_list, run_episodes
from hpcrl.rl.policy import PolicyOutput
from hpcrl.rl.rollouts import EnvRunner
from hpcrl.rl.settings import EnvSettings
from hpcrl.runtime.comm.group import finish


class SumOfAngles:
    """Pushes by the sum of the pole's angles so far, so that a mix-up of the episodes' states would show."""

    def act(self, observations, state, rng):
        state = observations[:, 2] + (0 if state is None else state)
        return PolicyOutput((state + 20 * observations[:, 2] > 0).astype(np.int64), None, state)


def plain_episode(seed, max_steps):
    env = gymnasium.make("CartPole-v1")
    observation, _ = env.reset(seed=seed)
    total = np.float32(0)
    for step in range(1, max_steps + 1):
        total += observation[2]
        observation, _, terminated, _, _ = env.step(int(total + 20 * observation[2] > 0))
        if terminated:
            return float(step), step, False
    return float(max_steps), max_steps, True


def cartpoles(kind, count):
    if kind == "list":
        return env_list(EnvSettings(), count)
    return VectorEnvs("CartPole-v1", gymnasium.make_vec("CartPole-v1", count, "sync"))


@pytest.mark.parametrize("kind", ["list", "vector"])
@pytest.mark.parametrize("count", [1, 3, 16])
def test_episodes_do_not_depend_on_the_batch(kind, count):
    expected = [plain_episode(seed, 29) for seed in range(10)]
    assert {cut_short for _, _, cut_short in expected} == {True, False}
    episodes = finish(run_episodes(SumOfAngles(), cartpoles(kind, count), range(10), 29))
    assert [episode[:3] for episode in episodes] == expected


@pytest.mark.parametrize("kind", ["list", "vector"])
def test_the_runner_reports_what_gymnasium_records(kind):
    peer = gymnasium.wrappers.vector.RecordEpisodeStatistics(gymnasium.make_vec("CartPole-v1", 3, "sync"))
    peer.reset(seed=7)
    runner, rng = EnvRunner(cartpoles(kind, 3), [7, 8, 9]), np.random.default_rng(0)
    ended, episodes = np.zeros(3, bool), 0
    for actions in rng.integers(2, size=(100, 3)):
        step = runner.step(actions)
        observations, _, terminated, truncated, info = peer.step(actions)
        np.testing.assert_array_equal(step.observations, observations)
        np.testing.assert_array_equal(step.first, ended)
        ended = terminated | truncated
        expected = [(info["episode"]["r"][row], info["episode"]["l"][row]) for row in np.flatnonzero(ended)]
        assert [episode[:2] for episode in step.episodes] == expected
        episodes += len(expected)
    assert episodes > 6
