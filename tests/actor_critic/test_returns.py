"""Value targets and advantages, against worked examples, their definitions and Stable-Baselines3."""

import numpy as np
import pytest
from stable_baselines3.common.buffers import RolloutBuffer

from hpcrl.rl.on_policy.learning import returns
from hpcrl.rl.on_policy.learning.returns import Trajectories
from tests.actor_critic import definitions
from tests.actor_critic.helpers import COUNTER, Assembly

ESTIMATES = {
    "vtrace": lambda steps, ratios: returns.vtrace(steps, ratios, 1.0, 1.0),
    "capped": lambda steps, ratios: returns.capped(steps, ratios, 10.0),
}
OFF_POLICY, ON_POLICY, ALL, MASKED = (2, 0.5, 20), (1, 1, 1), (True, True, True), (True, False, True)


def column(*values, dtype=np.float32):
    return np.array(values, dtype).reshape(-1, 1)


@pytest.mark.parametrize(
    ("method", "ratios", "first_discount", "valid", "targets", "advantages"),
    [
        ("capped", OFF_POLICY, 0.9, ALL, (4.078, 3.42, 3.8), (7.156, 1.21, 23)),
        ("vtrace", OFF_POLICY, 0.9, ALL, (2.989, 2.21, 3.8), (2.489, 1.21, 2.3)),
        ("capped", ON_POLICY, 0.9, ALL, (4.078, 3.42, 3.8), (3.578, 2.42, 2.3)),
        ("vtrace", ON_POLICY, 0.9, ALL, (4.078, 3.42, 3.8), (3.578, 2.42, 2.3)),
        ("vtrace", OFF_POLICY, 0.0, MASKED, (1, 1, 3.8), (0.5, 0, 2.3)),  # The first step terminates.
        ("vtrace", OFF_POLICY, 0.9, MASKED, (1.9, 1, 3.8), (1.4, 0, 2.3)),  # It is truncated.
        ("capped", OFF_POLICY, 0.9, MASKED, (1.9, 1, 3.8), (2.8, 0, 23)),
    ],
)
def test_worked_examples(method, ratios, first_discount, valid, targets, advantages):
    rewards, discounts, values = column(1, 0, 2), column(first_discount, 0.9, 0.9), column(0.5, 1, 1.5, 2)
    steps = Trajectories(rewards, discounts, values, column(*valid, dtype=bool))
    found = ESTIMATES[method](steps, column(*ratios))
    np.testing.assert_allclose(found, [column(*targets), column(*advantages)], atol=1e-5)


def random_steps():
    """Return steps with terminations and truncations, and their importance ratios."""
    rng = np.random.default_rng(0)
    rewards, values = rng.normal(size=(6, 9)).astype("f4"), rng.normal(size=(7, 9)).astype("f4")
    discounts, valid = np.float32(0.9) * (rng.random((6, 9)) < 0.8), rng.random((6, 9)) < 0.8
    return Trajectories(rewards, discounts, values, valid), np.exp(rng.normal(size=(6, 9))).astype("f4")


@pytest.mark.parametrize("lam", [0.0, 0.7, 1.0])
def test_gae_is_a_mixture_of_n_step_returns(lam):
    steps, _ = random_steps()
    np.testing.assert_allclose(returns.gae(steps, lam), definitions.gae(steps, lam), atol=1e-5)


def test_on_policy_vtrace_and_elfs_targets_are_the_n_step_return():
    steps, ratios = random_steps()
    expected = definitions.gae(steps, 1.0)
    np.testing.assert_allclose(returns.vtrace(steps, np.ones_like(ratios), 1.0, 1.0), expected, atol=1e-5)
    np.testing.assert_allclose(returns.capped(steps, ratios, 2.0)[0], expected[0], atol=1e-5)


def test_off_policy_vtrace_is_the_papers_forward_sum():
    arguments = *random_steps(), 2.0, 0.8
    np.testing.assert_allclose(returns.vtrace(*arguments), definitions.vtrace(*arguments), atol=1e-5)


@pytest.mark.parametrize("truncates", [False, True])
def test_gae_is_stable_baselines3s_on_the_steps_that_are_not_resets(truncates):
    options = f"env.options={{truncates: {truncates}}}"
    assembly = Assembly(f"env.id={COUNTER}", options, "actor.games=1", "actor.rollout=10")
    (rollout, _), spaces = assembly.collect(), assembly.model.spaces
    values, valid = np.cos(rollout.observations[..., 0]), rollout.valid[:, 0]
    steps = Trajectories(rollout.rewards, ~rollout.terminated * np.float32(0.9), values, rollout.valid)
    targets, advantages = returns.gae(steps, 0.8)

    peer = RolloutBuffer(8, spaces.observation, spaces.action, "cpu", 0.8, 0.9)
    counts = rollout.observations[:-1, 0, 0][valid]
    peer.values[:], peer.episode_starts[:, 0] = values[:-1][valid], counts == 0
    # The peer folds a time limit's bootstrap into its reward.
    peer.rewards[:, 0] = 5 + truncates * (counts == 2) * 0.9 * np.cos(3)
    peer.compute_returns_and_advantage(definitions.tensor(values[-1]), np.zeros(1, bool))

    np.testing.assert_allclose(targets[valid], peer.returns, rtol=1e-5)
    np.testing.assert_allclose(advantages[valid], peer.advantages, rtol=1e-5)
