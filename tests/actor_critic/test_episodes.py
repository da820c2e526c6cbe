"""Real vector environments through the collector, the learner and the evaluation."""

import dataclasses

import numpy as np
import pytest

from hpcrl.actor_critic.envs import make_envs, make_eval_envs, spaces_of
from hpcrl.rl.episodes import Episode, run_episodes
from hpcrl.rl.evaluation.scores import summarise
from hpcrl.rl.policy import PolicyOutput
from hpcrl.runtime.comm.group import finish
from tests.actor_critic import definitions
from tests.actor_critic.helpers import CATCH, COUNTER, Assembly, configure, update


def gradient(assembly, rollout):
    """Return the moving average of an update's gradients."""
    learner = assembly.new_learner()
    update(learner, [rollout])
    return np.concatenate([mean.ravel() for mean in learner.training.state()["mean"].values()])


def played(config, policy, episodes):
    envs = make_eval_envs(config, spaces_of(config.env), episodes)
    return finish(run_episodes(policy, envs, range(episodes), config.eval.max_steps))


@dataclasses.dataclass
class Always:
    action: int

    def act(self, observations, state, rng):
        return PolicyOutput(np.full(len(observations), self.action))


@pytest.mark.parametrize("method", ["ppo", "vtrace", "capped"])
@pytest.mark.parametrize("truncates", [False, True])
def test_the_step_after_a_reset_is_never_learned_from(method, truncates):
    options = f"env.options={{truncates: {truncates}}}"
    assembly = Assembly(f"env.id={COUNTER}", options, "actor.rollout=3", f"learning.method={method}")
    for number in range(4):  # The reset falls on each row in turn, the first of a rollout among them.
        rollout, _ = assembly.collect()
        resets = rollout.observations[:-1, :, 0] == 3
        assert (rollout.valid == ~resets).all() and resets.any() == (number > 0)

        def spoilt(where, rollout=rollout):
            actions = np.where(where[..., None], 1 - rollout.actions, rollout.actions)
            return dataclasses.replace(
                rollout, rewards=rollout.rewards - np.float32(99) * where, actions=actions
            )

        assert np.array_equal(gradient(assembly, rollout), gradient(assembly, spoilt(resets)))
        assert not np.allclose(gradient(assembly, rollout), gradient(assembly, spoilt(~resets)))


def values_of(model, *observations):
    weights = {name: definitions.tensor(array) for name, array in model.weights.items()}
    return definitions.dense_network(model, weights, np.array(observations)[:, None])[1].tolist()


@pytest.mark.parametrize("truncates", [False, True])
def test_truncation_bootstraps_from_the_last_observation_and_termination_does_not(truncates):
    options = f"env.options={{length: 1, truncates: {truncates}}}"
    assembly = Assembly(f"env.id={COUNTER}", options, "actor.rollout=2", "learning.discount=0.5")
    first, last = values_of(assembly.model, 0, 1)
    assert abs(first - last) > 0.01  # A hundred times the tolerance below.
    (statistics,) = update(assembly.new_learner(), [assembly.collect()[0]])
    assert statistics["value_loss"] + 0.5 == pytest.approx(5 + 0.5 * last * truncates - first, abs=1e-4)


def test_rewards_are_clipped_and_scaled_for_the_loss_and_never_for_the_score():
    words = f"env.id={COUNTER}", "env.options={length: 1}", "actor.games=2", "actor.rollout=2"
    assembly = Assembly(*words, "learning.reward_scale=3", clip_rewards=True)
    rollout, episodes = assembly.collect()
    (statistics,), (value,) = update(assembly.new_learner(), [rollout]), values_of(assembly.model, 0)
    assert statistics["value_loss"] + 0.5 == pytest.approx(3 - value, abs=1e-4)
    assert episodes == [Episode(5, 1)] * 2
    assert [episode[:3] for episode in played(assembly.config, Always(0), 1)] == [(5, 1, False)]


def test_atari_scores_are_the_emulators():
    words = "env.id=ALE/SpaceInvaders-v5", "actor.games=1", "actor.rollout=120", "eval.max_steps=120"
    assembly = Assembly(*words, "actor.epsilon=1", clip_rewards=True)
    assert assembly.collect()[0].rewards.max() == 1
    (episode,) = played(assembly.config, Always(1), 1)  # An invader is worth at least 5.
    assert episode.total_reward > 0 and episode.total_reward % 5 == 0 and episode.cut_short


@pytest.mark.parametrize("episodes", [1, 4, 10, 11])
def test_short_episodes_do_not_bias_an_evaluation(episodes):
    """Of the first ten episodes to end in these four environments, all would be short."""
    config = configure(f"env.id={COUNTER}", "env.options={length: 1, odd_length: 50}", "actor.games=4")
    lengths = sorted(episode.steps for episode in played(config, Always(0), episodes))
    assert lengths == sorted((1, 50)[seed % 2] for seed in range(episodes))


def test_summaries():
    results = [Episode(o, 9, outcome=o) for o in [1] * 350 + [0] * 30 + [-1] * 120]
    summary = summarise(results, "Strategy-v0")
    assert [summary[name] for name in ("wins", "draws", "losses", "score")] == [350, 30, 120, 0.7]
    assert (summary["low"], summary["high"]) == pytest.approx((0.658, 0.739), abs=5e-4)
    summary = summarise([Episode(total, 9) for total in (1, 3)])
    assert (summary["score"], summary["standard_error"]) == (2, pytest.approx(1)) and "wins" not in summary


def test_only_training_has_the_curriculum():
    env = configure().env
    batches = (make_envs(env, spaces_of(env), 32, training=training) for training in (False, True))
    clocks = [envs.vector.reset(seed=0)[0][:, 15] for envs in batches]
    assert not clocks[0].any() and clocks[1].any()


@pytest.mark.parametrize("method", ["vtrace", "capped"])
def test_it_learns_to_catch_unless_the_rewards_go_to_the_wrong_environments(method):
    def win_rate(shift):
        words = f"env.id={CATCH}", f"learning.method={method}", "actor.games=16", "actor.rollout=6"
        assembly = Assembly(*words, "learning.rate=0.01", "learning.entropy_weight=0.05", is_lively=False)
        learner = assembly.new_learner()
        for _ in range(250):
            rollout, _ = assembly.collect()
            update(learner, [dataclasses.replace(rollout, rewards=np.roll(rollout.rewards, shift, 1))])
            assembly.policy.inference.load(learner.training.arrays())
        return summarise(played(assembly.config, assembly.policy, 100))["win_rate"]

    assert win_rate(shift=0) > 0.8 and win_rate(shift=1) < 0.5


def test_with_episodic_life_a_lost_life_is_terminal_and_the_return_is_the_games():
    words = "env.id=ALE/Breakout-v5", "model.name=grid", "actor.games=1", "actor.rollout=1", "actor.epsilon=1"
    assembly = Assembly(*words, "env.options={episodic_life: true}", episodic_life=True)
    ends, episodes = 0, []
    while not episodes:
        rollout, episodes = assembly.collect()
        ends += rollout.terminated.sum()
        assert rollout.valid.all()
    assert ends == 5
