"""PPO and the memory, against Stable-Baselines3 and torch."""

import dataclasses

import numpy as np
import onnxruntime
import pytest
import torch
from hpcrl.actor_critic.networks.memory import Gru
from stable_baselines3.common.buffers import RolloutBuffer

import hpcrl
from hpcrl.actor_critic import commands
from hpcrl.actor_critic.learning import ppo
from tests.actor_critic.helpers import COUNTER, assemble, configure

RECALL = "tests.tasks:Recall-v0"


@pytest.mark.parametrize("truncates", [False, True])
def test_targets_are_stable_baselines3s_on_the_steps_that_are_not_resets(truncates):
    words = (
        f"env.id={COUNTER}",
        f"env.options={{truncates: {truncates}}}",
        "actor.games=1",
        "actor.rollout=10",
    )
    collector, learner, model = assemble(*words, "learning.method=ppo")
    batch, settings = learner.batch([collector.collect(0, 0)[0]]), configure().learning
    steps, valid = ppo.with_targets(model.network, batch, settings), batch.valid[:, 0]

    values = model.network(batch.observations[:, 0])[1].detach()
    peer = RolloutBuffer(
        8, model.spaces.observation, model.spaces.action, "cpu", settings.gae_lambda, settings.discount
    )
    counts = batch.observations[:-1, 0, 0][valid].numpy()
    peer.values[:, 0], peer.episode_starts[:, 0] = values[:-1][valid], counts == 0
    # The peer folds a time limit's bootstrap into its reward.
    peer.rewards[:, 0] = 5 + truncates * (counts == 2) * settings.discount * values[3].item()
    peer.compute_returns_and_advantage(values[-1:], np.zeros(1, bool))

    np.testing.assert_allclose(steps.returns[0, valid], peer.returns[:, 0], rtol=1e-5)
    standardised = (peer.advantages - peer.advantages.mean()) / peer.advantages.std(ddof=1)
    np.testing.assert_allclose(steps.advantages[0, valid], standardised[:, 0], atol=1e-4)


def test_the_loss_is_that_of_torchs_distribution_over_the_allowed_actions():
    collector, learner, model = assemble("env.id=tests.tasks:Shop-v0", "learning.method=ppo", "actor.games=4")
    settings = configure("learning.entropy_weight=0.3").learning
    steps = ppo.with_targets(model.network, learner.batch([collector.collect(0, 0)[0]]), settings)
    steps = steps._replace(log_probs=steps.log_probs + 0.3 * torch.randn_like(steps.log_probs))
    loss, means = ppo.loss(model.network, steps, settings)

    logits, values = model.network(steps.observations[0])
    policy = torch.distributions.Categorical(probs=logits.exp() * steps.masks[0])
    ratios, advantages = (policy.log_prob(steps.actions[0]) - steps.log_probs[0]).exp(), steps.advantages[0]
    gain = torch.minimum(ratios * advantages, ratios.clamp(0.8, 1.2) * advantages)
    expected = (0.5 * (values - steps.returns[0]) ** 2 - gain - 0.3 * policy.entropy())[steps.valid[0]].mean()
    torch.testing.assert_close(loss, expected)
    assert means[1] == pytest.approx(np.log(2), abs=0.01) and 0.1 < means[3] < 0.5
    gradients = [torch.autograd.grad(total, list(model.network.parameters())) for total in (loss, expected)]
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)


def test_the_gru_is_torchs_and_forgets_between_episodes():
    ours, theirs, inputs = Gru(5), torch.nn.GRU(5, 5), torch.randn(6, 1, 5)
    pairs = ("ih", ours.from_inputs), ("hh", ours.from_memory)
    theirs.load_state_dict({f"{n}_{k}_l0": p for k, layer in pairs for n, p in layer.named_parameters()})
    memory, continues = torch.randn(1, 5), torch.arange(6)[:, None] != 3
    expected = torch.cat([theirs(inputs[:4], memory[None])[0], theirs(inputs[4:])[0]])
    torch.testing.assert_close(ours(inputs, memory, continues), expected)


def test_the_learner_remembers_what_the_actor_did():
    words = f"env.id={RECALL}", "env.options={delay: 4}", "model.memory=gru", "actor.rollout=7"
    collector, learner, model = assemble(*words, "learning.method=ppo")
    with torch.no_grad():
        model.network.policy.weight *= 300
    for number in range(7):  # Episodes end in every row in turn.
        batch = learner.batch([collector.collect(number, 0)[0]])
        steps = ppo.with_targets(model.network, batch, configure().learning)
        torch.testing.assert_close(steps.log_probs.exp(), batch.behaviour)
    forgotten = ppo.with_targets(
        model.network, dataclasses.replace(batch, memory=batch.memory + 1), configure().learning
    )
    assert not torch.allclose(forgotten.log_probs.exp(), batch.behaviour, atol=0.01)


def recalled(agent, act):
    env, total = agent.make_env(), 0
    for seed in range(40):
        (observation, _), over = env.reset(seed=seed), False
        agent.reset()
        while not over:
            observation, reward, over, _, _ = env.step(act(observation))
        total += reward
    return total / 40


@pytest.mark.parametrize(
    ("key", "value", "learns"),
    [("model.memory", "gru", True), ("env.frames", 4, True), ("env.frames", 3, False)],
)
def test_a_cue_is_recalled_only_with_a_memory_that_reaches_it(tmp_path, key, value, learns):
    sizes = {"run.steps": 8000, "actor.rollout": 8, "run.threads": 1, "eval.episodes": 2}
    run = hpcrl.train(
        "actor_critic",
        {"run.dir": tmp_path, "env.id": RECALL, "env.options": {"delay": 3}, key: value} | sizes,
    )
    agent = hpcrl.load(max(run.glob("checkpoints/*.h5")))
    score = recalled(agent, agent.act)
    assert score == 1 if learns else score < 0.75
    if value == "gru":
        commands.export(str(run), str(tmp_path / "out.onnx"), {})
        session, agent = onnxruntime.InferenceSession(tmp_path / "out.onnx"), hpcrl.load(run)
        memory, state = np.zeros((2, 64), np.float32), None
        for observations in np.random.default_rng(0).random((3, 2, 3), np.float32):
            logits, _, memory = session.run(None, {"observations": observations, "memory": memory})
            expected, state = agent.policy.inference.step(observations, state)
            np.testing.assert_allclose(logits, expected, atol=1e-4)
