"""Networks, names, and the environments that they are made for."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hpcrl.actor_critic.networks.inputs import Background, Planes
from hpcrl.actor_critic.networks.screens import ScreenConvolutions

from hpcrl.actor_critic.envs import make_env, spaces_of
from hpcrl.envs.spaces import Spaces
from hpcrl.nn.onnx_graph import cpu_session
from hpcrl.nn.torch_export import to_onnx
from hpcrl.runtime.errors import Fault, UsageError
from tests.actor_critic.helpers import assemble, configure, new_model


def spaces(shape, dtype=np.uint8):
    return Spaces(Box(0, 255, shape, dtype, seed=0), Discrete(9), flatten=False)


class ValuesInAColumn(torch.nn.Linear):
    def __init__(self, observation_space, action_space):
        super().__init__(4, 3)

    def forward(self, observations):
        return super().forward(observations).split(2, dim=1)


def no_statistics(network, batch, settings):
    return network(batch.observations[0])[1].sum()


def sprites(shape):
    """Return flat screens, each with a small random patch on it."""
    screens, rng = torch.full((6, *shape), 90, dtype=torch.uint8), np.random.default_rng(0)
    for screen, (y, x) in zip(screens, rng.integers(30, size=(6, 2)), strict=True):
        screen[:, y : y + 5, x : x + 3] = torch.from_numpy(rng.integers(256, size=(shape[0], 5, 3)))
    return screens


def pong_screens():
    collector, _, _ = assemble("env.id=ALE/Pong-v5", "actor.games=2", "actor.rollout=30")
    return torch.from_numpy(collector.collect(0, 0)[0].observations[-4:]).flatten(0, 1)


@pytest.mark.parametrize("subtracts_mean", [False, True])
@pytest.mark.parametrize("make", [pong_screens, lambda: sprites((3, 64, 100))])
def test_convolving_distinct_patches_gives_the_plain_result_and_gradient(make, subtracts_mean):
    screens = make()
    torch.manual_seed(0)
    network = ScreenConvolutions(spaces(screens.shape[1:]).observation, subtracts_mean=subtracts_mean)
    if subtracts_mean:
        network.background.shift.copy_(screens.median(0).values.flatten())
        screens = network.background(screens)
    outputs = network.forward_by_patch(screens), network.forward_plain(screens)
    torch.testing.assert_close(*outputs)
    upstream = torch.randn_like(outputs[0])
    gradients = [torch.autograd.grad(output, list(network.parameters()), upstream) for output in outputs]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)
    assert network.forward_by_patch(torch.randint_like(screens, 128)) is None


def test_the_background_is_taken_away_alike_by_the_kernel_and_in_an_exported_graph():
    background = Background(256)
    background.shift.copy_(torch.arange(256) - 0.3)
    screens = torch.arange(256, dtype=torch.uint8)[:, None].repeat(1, 256)
    expected = [[int((pixel - mean) / 2) for mean in range(256)] for pixel in range(256)]
    assert background(screens).tolist() == expected
    session = cpu_session(to_onnx(background, {"screens": screens}, ["halves"]), 1)
    assert session.run(None, {"screens": screens.numpy()})[0].tolist() == expected


def test_the_strategy_network_has_its_published_size():
    model = new_model("auto", spaces_of(configure().env))
    assert sum(parameter.numel() for parameter in model.network.parameters()) == 110_778


@pytest.mark.parametrize(
    ("name", "shape", "dtype"),
    [
        ("auto", (4,), np.float32),
        ("auto", (6, 5), np.uint8),
        ("auto", (16, 20, 20), np.uint8),
        ("auto", (7, 7, 3), np.uint8),
        ("grid", (7, 7, 3), np.uint8),
        ("grid", (3, 9, 9), np.float32),
        ("auto", (4, 84, 84), np.uint8),
        ("elf_atari", (12, 105, 80), np.uint8),
        ("elf_rts", (13, 20, 20), np.uint8),
    ],
)
def test_an_observations_logits_are_the_networks_and_do_not_depend_on_its_batch(name, shape, dtype):
    given = spaces(shape, dtype)
    model, observations = new_model(name, given), np.stack([given.observation.sample() for _ in range(3)])
    for buffer in (b for name, b in model.network.named_buffers() if "standardise" in name):
        buffer.uniform_(0.01, 0.1)
    together = model.inference.submit(observations).result()[0]
    alone = model.network(torch.from_numpy(observations[1:2]))[0].detach()
    np.testing.assert_allclose(together[1:2], alone, rtol=1e-3, atol=1e-5)
    assert not np.allclose(together[0], together[1], rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("shape", [(4, 5, 7), (16, 20, 20), (3, 8, 8)])
def test_bytes_become_fractions_in_the_same_places(shape):
    observations = torch.randint(256, (3, *shape), dtype=torch.uint8)
    torch.testing.assert_close(
        Planes(spaces(shape).observation, smallest=1)(observations), observations / 255
    )


@pytest.mark.parametrize(
    ("env_id", "inputs"), [("FrozenLake-v1", 16), ("Blackjack-v1", 45), ("Acrobot-v1", 6)]
)
def test_any_discrete_task_trains_and_is_wrapped_alike_for_play(env_id, inputs):
    collector, learner, model = assemble(f"env.id={env_id}", "actor.games=4", "actor.rollout=20")
    learner.add_gradient([collector.collect(0, 0)[0]], 1.0)
    assert learner.step(0.0)["gradient_norm"] > 0
    observation, _ = make_env(configure(f"env.id={env_id}").env).reset(seed=0)
    assert observation.shape == model.spaces.observation.shape == (inputs,)


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("model.name=resnet", "auto, dense, grid, atari, elf_atari, elf_rts"),
        ("model.name=atari", "planes at least 36 by 36"),
        ("model.name=no_such_module:Net", "PYTHONPATH"),
        ("model.name=examples.actor_critic.two_towers:OneTower", "defines TwoTowers"),
        ("model.name=os.path:join", "subclass of torch.nn.Module"),
        ("model.name=torch.nn:Tanh", "observation_space, action_space"),
        ("model.name=tests.actor_critic.test_model:ValuesInAColumn", r"returned \[\[2, 2\], \[2, 1\]\]"),
        ("learning.method=dqn", "ppo, vtrace, capped"),
        ("model.memory=gru model.name=torch.nn:Tanh", "built-in model.name"),
        ("env.id=Strategy-v0 env.frames=2", "Leave env.frames out"),
        ("env.id=Pendulum-v1", "needs Discrete"),
        ("env.options={gravity: 1}", "gravity"),
        ("actor.refresh=9", "actor.max_lag=8"),
    ],
)
def test_bad_settings_name_the_cause_and_the_fix(word, message):
    with pytest.raises(UsageError, match=message):
        assemble("env.id=CartPole-v1", *(word.split() if "{" not in word else [word]))


def test_a_method_that_returns_the_wrong_thing_is_named():
    collector, learner, _ = assemble(
        "env.id=CartPole-v1", "learning.method=tests.actor_critic.test_model:no_statistics"
    )
    with pytest.raises(Fault, match="no_statistics must return"):
        learner.add_gradient([collector.collect(0, 0)[0]], 1.0)


def test_weights_are_refused_by_another_environment_or_network():
    tree = new_model("grid", spaces((4, 9, 9))).tree()
    with pytest.raises(UsageError, match=r"trained on uint8 observations \[4, 9, 9\]"):
        new_model("grid", spaces((4, 10, 10))).restore(tree, source="old", fix="")
    with pytest.raises(UsageError, match=r"do not fit model\.name=dense"):
        new_model("dense", spaces((4, 9, 9))).restore(tree, source="old", fix="")


class TooLarge(torch.nn.Module):
    error = None

    def __init__(self, *_):
        raise self.error


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("full"), RuntimeError("CUDA error: out of memory")])
def test_a_full_gpu_is_not_blamed_on_the_model(monkeypatch, error):
    monkeypatch.setattr(TooLarge, "error", error)
    with pytest.raises(type(error)):
        new_model(f"{__name__}:TooLarge", spaces((4,)))
