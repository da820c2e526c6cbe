"""Real vector environments through the collector, the learner and the evaluation."""

import dataclasses

import numpy as np
import pytest
import torch
from hpcrl.actor_critic.policy import CategoricalPolicy

from hpcrl.actor_critic.envs import make_envs, make_eval_envs
from hpcrl.rl.episodes import Episode, run_episodes
from hpcrl.rl.policy import PolicyOutput
from hpcrl.rl.scores import summarise
from hpcrl.runtime.comm.world import finish
from tests.actor_critic.helpers import CATCH, COUNTER, assemble, configure


def gradient(learner, rollout):
    learner.optimiser.gradient.zero_()
    learner.add_gradient([rollout], 1.0)
    return learner.optimiser.gradient.clone()


def played(config, policy, episodes):
    envs = make_eval_envs(config, episodes, threads=1)
    return finish(run_episodes(policy, envs, range(episodes), config.eval.max_steps))


@dataclasses.dataclass
class Always:
    action: int

    def act(self, observations, state, rng):
        return PolicyOutput(np.full(len(observations), self.action))


@pytest.mark.parametrize("method", ["vtrace", "capped"])
@pytest.mark.parametrize("truncates", [False, True])
def test_the_step_after_a_reset_is_never_learned_from(method, truncates):
    options = f"env.options={{truncates: {truncates}}}"
    collector, learner, _ = assemble(
        f"env.id={COUNTER}", options, "actor.rollout=3", f"learning.method={method}"
    )
    for number in range(4):  # The reset falls on each row in turn, the first of a rollout among them.
        rollout, _ = collector.collect(number, 0)
        resets = rollout.observations[:-1, :, 0] == 3
        assert (rollout.valid == ~resets).all() and resets.any() == (number > 0)

        def spoilt(where, rollout=rollout):
            return dataclasses.replace(
                rollout, rewards=rollout.rewards - np.float32(99) * where, actions=rollout.actions ^ where
            )

        assert torch.equal(gradient(learner, rollout), gradient(learner, spoilt(resets)))
        assert not torch.equal(gradient(learner, rollout), gradient(learner, spoilt(~resets)))


@pytest.mark.parametrize("truncates", [False, True])
def test_truncation_bootstraps_from_the_last_observation_and_termination_does_not(truncates):
    options = f"env.options={{length: 1, truncates: {truncates}}}"
    collector, learner, model = assemble(
        f"env.id={COUNTER}", options, "actor.rollout=2", "learning.discount=0.5"
    )
    first, last = model.network(torch.tensor([[0.0], [1.0]]))[1].tolist()
    assert abs(first - last) > 0.01  # A hundred times the tolerance below.
    statistics = learner.add_gradient([collector.collect(0, 0)[0]], 1.0)
    assert statistics["value_loss"] + 0.5 == pytest.approx(5 + 0.5 * last * truncates - first, abs=1e-4)


def test_rewards_are_clipped_and_scaled_for_the_loss_and_never_for_the_score():
    words = f"env.id={COUNTER}", "actor.games=2", "actor.rollout=5"
    collector, learner, _ = assemble(*words, "learning.reward_scale=0.5", clip_rewards=True)
    rollout, episodes = collector.collect(0, 0)
    assert learner.batch([rollout]).rewards.max() == 0.5 and episodes == [Episode(15, 3)] * 2
    assert [episode[:3] for episode in played(configure(*words), Always(0), 1)] == [(15, 3, False)]


def test_atari_scores_are_the_emulators():
    words = "env.id=ALE/SpaceInvaders-v5", "actor.games=1", "actor.rollout=120", "eval.max_steps=120"
    collector, _, _ = assemble(*words, clip_rewards=True)
    assert collector.collect(0, 0)[0].rewards.max() == 1
    (episode,) = played(configure(*words), Always(1), 1)  # An invader is worth at least 5.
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
    clocks = [
        make_envs(env, 32, training=training).vector.reset(seed=0)[0][:, 15] for training in (False, True)
    ]
    assert not clocks[0].any() and clocks[1].any()


@pytest.mark.parametrize("method", ["vtrace", "capped"])
def test_it_learns_to_catch_unless_the_rewards_go_to_the_wrong_environments(method):
    def win_rate(shift):
        words = f"env.id={CATCH}", f"learning.method={method}", "actor.games=16", "actor.rollout=6"
        collector, learner, model = assemble(*words, "learning.rate=0.01", "learning.entropy_weight=0.05")
        for number in range(250):
            rollout, _ = collector.collect(number, number)
            learner.add_gradient(
                [dataclasses.replace(rollout, rewards=np.roll(rollout.rewards, shift, 1))], 1.0
            )
            learner.step(0.0)
        episodes = played(configure(*words), CategoricalPolicy(model.inference), 100)
        return summarise(episodes)["win_rate"]

    assert win_rate(shift=0) > 0.8 and win_rate(shift=1) < 0.5


def test_with_episodic_life_a_lost_life_is_terminal_and_the_return_is_the_games():
    pytest.importorskip("ale_py")
    words = (
        "env.id=ALE/Breakout-v5",
        "model.name=elf_atari",
        "actor.games=1",
        "actor.rollout=1",
        "actor.epsilon=1",
    )
    collector, _, _ = assemble(*words, "env.options={episodic_life: true}", episodic_life=True)
    ends, episodes = 0, []
    while not episodes:
        rollout, episodes = collector.collect(0, 0)
        ends += rollout.terminated.sum()
        assert rollout.valid.all()
    assert ends == 5
