"""PQN against its definition, its replay, its exploration, and the tasks that get it by default."""

import copy

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from hpcrl.actor_critic.export import export
from hpcrl.envs.spaces import Spaces
from hpcrl.rl.on_policy.learning.learner import Learner
from hpcrl.rl.on_policy.learning.replay import Replay
from hpcrl.rl.on_policy.learning.returns import Trajectories
from hpcrl.rl.on_policy.networks.plain import build_network
from hpcrl.runtime.errors import UsageError
from tests import launch
from tests.actor_critic import definitions
from tests.actor_critic.definitions import tensor
from tests.actor_critic.helpers import (
    Assembly,
    configure,
    mean_return,
    new_model,
    random_rollout,
    save_untrained,
    train,
    update,
)
from tests.actor_critic.test_frames import SHORT_PONG
from tests.actor_critic.test_updates import assert_same_update, dense_model, settings_for

SIDES = f"env.id={__name__}:Sides-v0"


class Sides(gymnasium.Env):
    """Lights the left or the right half of a picture, and pays 1 for naming it. Chance is 5 in 10 steps."""

    def __init__(self, shape=(6, 6, 2), dtype="bool", continuous=False, low=0, high=255, pay=1):
        self.observation_space = Box(low, 1 if dtype == "bool" else high, tuple(shape), np.dtype(dtype).type)
        self.low, self.pay = low, pay
        self.action_space = Box(-1, 1, (1,)) if continuous else Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.draw(), {}

    def step(self, action):
        reward = self.pay * float(action == self.side)
        return self.draw(), reward, False, False, {}

    def draw(self):
        self.side, picture = int(self.np_random.integers(2)), self.observation_space.high.copy()
        np.array_split(picture, 2, 1)[self.side][:] = self.low
        return picture


gymnasium.register("Sides-v0", Sides, max_episode_steps=10)
SCREEN = "env.options={shape: [40, 40, 3], dtype: uint8}"


def lambda_returns(model, weights, rollout, settings):
    with torch.no_grad():
        outputs, best = (x.numpy() for x in definitions.dense_network(model, weights, rollout.observations))
    q, masked = outputs + best[..., None], rollout.masks is not None
    for t, env in np.argwhere(rollout.valid) if masked else np.ndindex(best.shape):
        best[t, env] = max(q[t, env][rollout.masks[t, env]] if masked else q[t, env])
    rewards = rollout.rewards * settings.reward_scale * model.normalisation["reward_scale"]
    steps = Trajectories(rewards, settings.discount * ~rollout.terminated, best, rollout.valid)
    return tensor(definitions.gae(steps, settings.gae_lambda)[0])


@pytest.mark.parametrize("masked", [False, True])
def test_an_update_is_that_of_the_definition(masked):
    model, settings = dense_model(Discrete(5), value_trunk=False), settings_for("pqn")
    rollout = random_rollout(model, 7, 5, np.random.default_rng(0), masked=masked)
    weights = {name: tensor(array).requires_grad_() for name, array in model.weights.items()}
    optimiser = torch.optim.Adam(weights.values(), settings.rate, eps=settings.adam_epsilon)
    valid, rows = torch.tensor(rollout.valid), []
    for _ in range(settings.epochs):
        returns = lambda_returns(model, weights, rollout, settings)
        outputs, values = definitions.dense_network(model, weights, rollout.observations[:-1])
        taken = outputs.gather(2, torch.tensor(rollout.actions).long())[..., 0][valid]
        errors = (returns - values)[valid]
        loss, value_loss = ((taken - (errors - errors.mean()).detach()) ** 2).mean(), (errors**2).mean()
        optimiser.zero_grad()
        (0.5 * (loss + settings.value_weight * value_loss)).backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), settings.max_gradient_norm)
        optimiser.step()
        terms = {"advantage_loss": loss, "value_loss": value_loss, "q_value": (taken + values[valid]).mean()}
        rows.append({name: term.item() for name, term in terms.items()})

    learner = Learner(model, settings, compiled=False)
    found = update(learner, [rollout], share=0.5)

    assert_same_update(learner, found, {name: one.detach().numpy() for name, one in weights.items()}, rows)


def test_replay_gives_whole_copies_of_the_latest_rollouts():
    assembly, replay, columns = Assembly(*SHORT_PONG, "model.memory=gru", frames=4), Replay(72, 20), []

    def by_env(rollout):
        seen = rollout.observed(slice(None), assembly.model.spaces)
        fields = seen, rollout.actions, rollout.log_probs, rollout.terminated, rollout.valid
        fields = *fields, rollout.rewards, rollout.memory[None]
        return [b"".join(field[:, env].tobytes() for field in fields) for env in range(seen.shape[1])]

    for _ in range(4):
        rollout, _ = assembly.collect()
        columns += by_env(copy.deepcopy(rollout))
        first, *earlier = replay.with_earlier([rollout], np.random.default_rng(0))
    assert first is rollout and len(earlier) == 20 * 3
    assert {column for one in earlier for column in by_env(one)} == set(columns[-6:])


def test_a_board_with_three_equal_sides_is_convolved_over_its_first_two():
    model = new_model(Spaces(Box(0, 1, (7, 7, 7), bool), Discrete(2), flatten=False), name="board")
    convolve, boards = build_network(model, torch.device("cpu")).trunk.parts[0][:3], torch.zeros(2, 7, 7, 7)
    boards[0, 2, 2, 5] = boards[1, 3, 4, 5] = 1
    first, moved = convolve(boards)
    torch.testing.assert_close(first[:, :3, :3], moved[:, 1:4, 2:5])


@pytest.mark.parametrize("words", [(), (SCREEN,), ("env.slow=true", "learning.method=pqn")])
def test_it_learns_from_pictures_and_explores_less_and_less(tmp_path, words):
    short = "run.steps=3000", "actor.total_games=8", "actor.exploration_steps=1500", "eval.episodes=2"
    agent = train(tmp_path, SIDES, *short, *words)
    returns = [row["episode_return"] for row in launch.metrics(tmp_path) if "episode_return" in row]
    assert "q_value" in {key for row in launch.metrics(tmp_path) for key in row}
    assert mean_return(agent, 10) == 10 and 5.5 < np.mean(returns) < 9.5


def test_without_a_step_size_it_does_not(tmp_path):
    assert mean_return(train(tmp_path, SIDES, "run.steps=3000", "learning.rate=0", "eval.episodes=2"), 10) < 7


def test_epsilon_falls_linearly_and_then_stays():
    actor = configure(SIDES, "actor.epsilon=0.2", "actor.exploration_steps=100").actor
    assert [actor.epsilon_after(steps, 1) for steps in (0, 50, 100, 999)] == pytest.approx([1, 0.6, 0.2, 0.2])
    default = configure(SIDES, "actor.epsilon=0").actor
    assert [default.epsilon_after(25_000, 0.01), default.epsilon_after(9, 0.05)] == pytest.approx([0.5, 0.5])


def test_a_run_of_few_updates_stops_exploring(tmp_path):
    train(tmp_path, SIDES, "run.updates=40", "actor.total_games=8", "eval.episodes=2")
    returns = [row["episode_return"] for row in launch.metrics(tmp_path) if "episode_return" in row]
    assert returns[-1] > 8


def test_exported_q_values_are_in_the_tasks_units(tmp_path):
    words = "env.options.pay=1000", "learning.discount=0", "run.steps=6000", "actor.total_games=8"
    agent = train(tmp_path, SIDES, *words, "actor.epsilon=0.5", "eval.episodes=2")
    export(str(launch.checkpoints(tmp_path)[-1]), str(tmp_path / "q.onnx"), {})
    env = agent.make_env()
    boards = env.reset(seed=0)[0][None].astype(np.float32)
    advantages, values = onnxruntime.InferenceSession(tmp_path / "q.onnx").run(None, {"observations": boards})
    assert (values + advantages)[0] == pytest.approx(1000 * np.eye(2)[env.unwrapped.side], abs=150)


@pytest.mark.parametrize(
    "words",
    [
        ("env.options={shape: [40, 40], dtype: uint8, high: 1}",),
        ("env.options={dtype: float32, low: 300, high: 301}", "model.name=board"),
        ("env.options={shape: [36, 40, 3], dtype: uint8}", "env.frames=2"),
    ],
)
def test_it_learns_from_labels_offset_floats_and_oblong_stacks(tmp_path, words):
    agent = train(tmp_path, SIDES, "run.steps=3000", "actor.total_games=8", "eval.episodes=2", *words)
    assert mean_return(agent, 10) == 10


def test_a_setting_of_the_other_method_is_named(tmp_path, capfd):
    train(tmp_path, SIDES, "run.updates=1", "learning.method=pqn", "learning.clip=0.1", "eval.episodes=1")
    assert "learning.clip does nothing with learning.method=pqn" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("words", "method"),
    [
        ((SIDES,), "pqn"),
        ((SIDES, SCREEN), "pqn"),
        (("env.id=ALE/Qbert-v5",), "pqn"),
        ((SIDES, "env.frames=2"), "pqn"),
        ((SIDES, "env.options={shape: [36, 40, 3], dtype: uint8}", "env.frames=4"), "pqn"),
        (("env.id=CartPole-v1",), "ppo"),
        ((SIDES, SCREEN, "env.options.continuous=true"), "ppo"),
        ((SIDES, "learning.entropy_weight=0.1"), "ppo"),
        ((SIDES, "model.memory=gru"), "ppo"),
        ((SIDES, "model.name=dense"), "ppo"),
        ((SIDES, "env.slow=true"), "ppo"),
    ],
)
def test_the_method_follows_the_kind_of_task(words, method):
    config = configure(*words)
    assert (config.learning.method, config.actor.greedy) == (method, method == "pqn")


@pytest.mark.parametrize(("method", "epsilon"), [("ppo", 0), ("pqn", 1)])
def test_a_run_keeps_its_first_models_method_and_explores_anew(tmp_path, method, epsilon):
    save_untrained(tmp_path, SIDES, f"learning.method={method}")
    config = configure(SIDES, f"run.init_from={tmp_path / 'best.h5'}")
    assert (config.learning.method, config.actor.epsilon_after(0, 0)) == (method, epsilon)


def test_large_screens_get_a_shorter_replay():
    config = configure(SIDES, "env.options={shape: [400, 600, 3], dtype: uint8}")
    assert 2**28 < config.learning.replay_steps * 400 * 600 * 3 < 2**29


def test_other_actions_are_refused(tmp_path):
    with pytest.raises(UsageError, match="pqn needs Discrete actions"):
        train(tmp_path, SIDES, "env.options.continuous=true", "learning.method=pqn")
