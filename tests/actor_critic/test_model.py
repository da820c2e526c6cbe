"""Networks, names, and the environments that they are made for."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

from hpcrl.actor_critic.envs import make_env, spaces_of
from hpcrl.actor_critic.model import starting_model
from hpcrl.envs.spaces import Spaces
from hpcrl.rl.model import Earlier
from hpcrl.rl.on_policy.architecture import fitting_model
from hpcrl.rl.on_policy.networks.plain import build_network
from hpcrl.rl.on_policy.policy import Policy
from hpcrl.runtime.errors import Fault, UsageError
from tests.actor_critic.helpers import Assembly, configure, new_model, random_observations, update

CPU = torch.device("cpu")


def spaces(shape, dtype=np.uint8):
    return Spaces(Box(0, 255 if dtype == np.uint8 else 3, shape, dtype), Discrete(9), flatten=False)


class ValuesInAColumn(torch.nn.Linear):
    def __init__(self, observation_space, action_space):
        super().__init__(4, 3)

    def forward(self, observations):
        return super().forward(observations).split(2, dim=1)


def no_statistics(network, batch, settings):
    return network(batch.observations[0])[1].sum()


def test_the_strategy_network_has_its_published_size():
    assert sum(array.size for array in starting_model(configure(), None).weights.values()) == 110_778


@pytest.mark.parametrize(
    ("observation", "encoders"),
    [
        (Box(0, 1, (2000,)), ["dense"]),
        (Box(0, 255, (7, 7, 3), np.uint8), ["dense"]),
        (Box(0, 1, (200, 6)), ["dense"]),
        (Box(0, 1, (33, 33)), ["grid"]),
        (Box(0, 255, (64, 48, 3), np.uint8), ["screen"]),
        (
            Dict(a=Box(0, 255, (4, 36, 36), np.uint8), b=Discrete(3), c=Box(0, 1, (3, 20, 20))),
            ["dense", "grid", "screen"],
        ),
    ],
)
def test_auto_goes_by_the_observations(observation, encoders):
    assert new_model(Spaces(observation, Discrete(2), flatten=False)).architecture["encoders"] == encoders


@pytest.mark.parametrize(
    ("name", "shape", "dtype"),
    [
        ("auto", (4,), np.float32),
        ("auto", (6, 5), np.uint8),
        ("auto", (16, 20, 20), np.uint8),
        ("auto", (7, 7, 3), np.uint8),
        ("grid", (7, 7, 3), np.uint8),
        ("grid", (3, 9, 9), np.float32),
        ("auto", (40, 30), np.float64),
        ("auto", (2, 40, 40, 3), np.uint8),
        ("auto", (4, 84, 84), np.uint8),
        ("atari", (4, 84, 84), np.uint8),
        ("board", (10, 10, 4), np.float32),
        ("elf_atari", (12, 105, 80), np.uint8),
        ("elf_rts", (13, 20, 20), np.uint8),
    ],
)
def test_an_observations_logits_are_the_networks_and_do_not_depend_on_its_batch(name, shape, dtype):
    model = new_model(spaces(shape, dtype), name=name)
    observations = random_observations(model.spaces, 3)
    together = Policy.of(model).inference.submit(observations).result()[0]
    alone = build_network(model, CPU)(torch.from_numpy(observations[1:2]))[0].detach()
    np.testing.assert_allclose(together[1:2], alone, rtol=1e-3, atol=1e-5)
    assert not np.allclose(together[0], together[1], rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    ("env_id", "inputs"), [("FrozenLake-v1", 16), ("Blackjack-v1", 45), ("Acrobot-v1", 6), ("Pendulum-v1", 3)]
)
def test_any_task_trains_and_is_wrapped_alike_for_play(env_id, inputs):
    assembly = Assembly(f"env.id={env_id}", "actor.games=4", "actor.rollout=20")
    assert update(assembly.new_learner(), [assembly.collect()[0]])[0]["gradient_norm"] > 0
    observation, _ = make_env(assembly.config.env, False).reset(seed=0)
    assert observation.shape == assembly.model.spaces.input_shape == (inputs,)


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("model.name=resnet", "auto, dense, board, grid, screen, atari, elf_atari, elf_rts"),
        ("model.name=atari", "planes at least 36 by 36"),
        ("model.name=no_such_module:Net", "PYTHONPATH"),
        ("model.name=examples.actor_critic.two_towers:OneTower", "defines TwoTowers"),
        ("model.name=os.path:join", "subclass of torch.nn.Module"),
        ("model.name=torch.nn:Tanh", "observation_space, action_space"),
        ("model.name=tests.actor_critic.test_model:ValuesInAColumn", r"returned \[\[2, 2\], \[2, 1\]\]"),
        ("learning.method=dqn", "ppo, pqn, vtrace, capped"),
        ("model.memory=gru model.name=torch.nn:Tanh", "built-in model.name"),
        ("env.id=Strategy-v0 env.frames=2", "Leave env.frames out"),
        ("env.options={gravity: 1}", "gravity"),
        ("actor.refresh=9", "actor.max_lag=8"),
    ],
)
def test_bad_settings_name_the_cause_and_the_fix(word, message):
    with pytest.raises(UsageError, match=message):
        Assembly("env.id=CartPole-v1", *(word.split() if "{" not in word else [word])).new_learner()


def test_a_method_that_returns_the_wrong_thing_is_named():
    assembly = Assembly("env.id=CartPole-v1", "learning.method=tests.actor_critic.test_model:no_statistics")
    with pytest.raises(Fault, match="no_statistics must return"):
        update(assembly.new_learner(), [assembly.collect()[0]])


def test_weights_are_refused_by_another_environment_or_network():
    earlier = Earlier(new_model(spaces_of(configure().env)), True, "old", "")
    with pytest.raises(UsageError, match=r"trained with the observations pictures of bytes \[16, 20, 20\]"):
        fitting_model(earlier, spaces((16, 21, 21)))
    for word in "model.name=dense", "model.width=9", "model.memory=gru":
        with pytest.raises(UsageError, match=r"do not fit model\.name="):
            starting_model(configure(word), earlier)


class TooLarge(torch.nn.Module):
    error = None

    def __init__(self, *_):
        raise self.error


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("full"), RuntimeError("CUDA error: out of memory")])
def test_a_full_gpu_is_not_blamed_on_the_model(monkeypatch, error):
    monkeypatch.setattr(TooLarge, "error", error)
    with pytest.raises(type(error)):
        new_model(spaces((4,)), name=f"{__name__}:TooLarge")
