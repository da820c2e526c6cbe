"""Each agent's rewards, returns and advantages in `relay`, against a calculation by hand."""

import numpy as np
import pytest

from hpcrl.actor_critic.config import ActorCriticConfig
from hpcrl.actor_critic.multi_agent.collector import Collector, Rivals
from hpcrl.actor_critic.multi_agent.envs import agents_of, make_game
from hpcrl.actor_critic.multi_agent.model import starting_model
from hpcrl.actor_critic.multi_agent.policies import Assignment, Policies
from hpcrl.actor_critic.multi_agent.pool import Pool
from hpcrl.actor_critic.multi_agent.trajectories import padded
from hpcrl.rl.on_policy.learning import returns
from hpcrl.rl.on_policy.rollouts import Rollout
from hpcrl.runtime.comm.group import finish
from hpcrl.runtime.runner.resolve import build

# With a discount and a lambda of 1/2, and a value of 10 for each move made. By the move of each decision:
# a earns 1 + 2 after move 0, 6 after move 3 and 7 after move 5, and is cut off at a value of 60. Its errors
# are 3 + 15 - 0 = 18, 6 + 25 - 30 = 1 and 7 + 30 - 50 = -13. b earns 3 + 4 and ends: 7 - 10. c earns 5 and
# then 8, and ends: 5 + 20 - 20 = 5 and 8 - 40 = -32. Its 100 came before its first move.
REWARDS = {0: 3, 3: 6, 5: 7, 1: 7, 2: 5, 4: 8}
ADVANTAGES = {0: 18 + 1 / 4 - 13 / 16, 3: 1 - 13 / 4, 5: -13, 1: -3, 2: 5 - 32 / 4, 4: -32}
ERRORS = {0: 18, 3: 1, 5: -13, 1: -3, 2: 5, 4: -32}


def collector(games=1, rival_teams=(), **settings):
    config = build(ActorCriticConfig, {"env.id": "pettingzoo/tests.multi_agent.relay", **settings})
    model = starting_model(config, agents_of(config.env), None)
    rivals = Rivals(games, rival_teams, Policies(model, "cpu", None)) if rival_teams else None
    all_games, rng = [make_game(config.env) for _ in range(games)], np.random.default_rng(0)
    return Collector(all_games, Assignment(model), Policies(model, "cpu", None), rng, rivals=rivals)


def decisions(message, lam, more_steps=0):
    """Return each valid step's move, reward, advantage and value target."""
    rollout = Rollout(**message.by_policy["0"])
    rollout = padded(rollout, len(rollout.valid) + more_steps)
    moves, discounts = rollout.observations[..., 0], ~rollout.terminated * np.float32(0.5)
    steps = returns.Trajectories(rollout.rewards, discounts, 10 * moves, rollout.valid)
    targets, advantages = returns.gae(steps, lam)
    return sorted(
        zip(*(one[rollout.valid] for one in (moves[:-1], rollout.rewards, advantages, targets)), strict=True)
    )


@pytest.mark.parametrize("memory", ["none", "gru"])
@pytest.mark.parametrize("more_steps", [0, 3])
def test_late_rewards_and_an_agent_that_leaves(memory, more_steps):
    message, ended = finish(collector(games=2, **{"model.memory": memory}).collect(0, 0, 12))
    expected = [(move, REWARDS[move], own, own + 10 * move) for move, own in ADVANTAGES.items()]
    assert decisions(message, 0.5, more_steps) == sorted(4 * expected)
    assert [one.episode.total_reward for one in ended] == 4 * [(16 + 7 + 113) / 3]


@pytest.mark.parametrize("memory", ["none", "gru"])
@pytest.mark.parametrize("steps", [1, 2, 3, 4])
def test_a_reward_that_comes_in_a_later_rollout_reaches_its_decision(memory, steps):
    playing = collector(**{"model.memory": memory})
    found = [
        one for _ in range(12 // steps) for one in decisions(finish(playing.collect(0, 0, steps))[0], 0.0)
    ]
    expected = [(move, REWARDS[move], own, own + 10 * move) for move, own in ERRORS.items()]
    assert sorted(found) == sorted(2 * expected)


def test_nothing_is_learnt_from_the_moves_of_an_earlier_policy():
    message, ended = finish(collector(rival_teams=[[2]]).collect(0, 0, 6))
    assert [move for move, *_ in decisions(message, 0.5)] == [2, 4]
    assert ended[0].episode.total_reward == 113


def test_the_learner_finds_the_probabilities_that_the_actors_drew_with():
    from hpcrl.rl.on_policy.learning.learner import Learner
    from hpcrl.rl.on_policy.settings import LearningSettings

    options = {"env.options": {"staggered": True, "masked": True}, "model.agent_ids": True}
    for memory, compiled in ("gru", False), ("none", False), ("none", True):
        playing = collector(
            3, **options, **{"env.id": "pettingzoo/tests.multi_agent.cues", "model.memory": memory}
        )
        (model,), rng = playing._assignment.models(), np.random.default_rng(1)
        weights = {
            name: rng.normal(0, 0.3, one.shape).astype(np.float32) for name, one in model.weights.items()
        }
        model = model.with_arrays(model.arrays | weights)
        playing._policies.each[0].inference.load(model.arrays)
        learner = Learner(model, LearningSettings(), compiled=compiled)
        for _ in range(3):
            rollout = Rollout(**finish(playing.collect(0, 0, 7))[0].by_policy["0"])
            log_probs, _ = learner.training.evaluate(learner._experience([rollout]), for_one_step=False)
            assert rollout.log_probs[rollout.valid].std() > 0.1
            np.testing.assert_allclose(log_probs[rollout.valid], rollout.log_probs[rollout.valid], atol=1e-4)


@pytest.mark.parametrize("size", [1, 4, 16])
def test_a_pool_spreads_over_the_whole_run(size):
    pool = Pool(size, None)
    for version in range(1000):
        pool = Pool(size, pool.state())
        pool.offer(version, {"weight": np.full(1, version)})
    versions = sorted(pool.members)
    assert size / 2 <= len(versions) <= size and np.diff([0, *versions, 1000]).max() <= 2000 / size
    assert all(pool.members[version]["weight"] == version for version in versions)
