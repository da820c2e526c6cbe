"""The parts of an observation keep their meaning: flattened, stacked, and in another order."""

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple

import hpcrl
from hpcrl.envs.spaces import Spaces
from hpcrl.envs.wrappers import FrameStack
from hpcrl.nn.torch_export import to_onnx
from hpcrl.rl.evaluation.commands import evaluate_agents
from hpcrl.runtime.errors import UsageError
from tests import launch

NUMBER, PICTURE = Box(-1, 1, (1,)), Box(0, 255, (24, 24, 3), np.uint8)


class Sampled(gymnasium.Env):
    """It shows random observations, and allows only the last action if they have a mask."""

    action_space = Discrete(2)

    def __init__(self, keys="pq", space=None):
        parts = [(key, MultiBinary(2) if key == "action_mask" else NUMBER) for key in keys]
        self.observation_space = space or Dict(parts)

    def reset(self, *, seed=None, options=None):
        return self.step(1)[0], {}

    def step(self, action):
        self.seen = self.observation_space.sample()
        if isinstance(self.seen, dict) and "action_mask" in self.seen:
            assert action == 1
            self.seen["action_mask"] = np.int8([0, 1])
        return self.seen, 0.0, False, False, {}


gymnasium.register("Sampled-v0", Sampled, max_episode_steps=3)


def train(app, directory, settings):
    task = {"env.ids": ["Sampled-v0"]} if app == "unizero" else {"env.id": "Sampled-v0"}
    run = {"run.dir": directory, "run.steps": 10, "run.threads": 1}
    return hpcrl.train(app, task | run | settings, files=launch.ROOT / f"tests/{app}/tiny.yaml")


@pytest.mark.parametrize(
    ("app", "settings"), [("actor_critic", {}), ("actor_critic", {"env.frames": 2}), ("unizero", {})]
)
def test_parts_that_have_changed_places_are_refused(app, settings, tmp_path):
    agent = hpcrl.load(train(app, tmp_path, settings))
    assert agent.act(agent.make_env().reset()[0]) in (0, 1)
    with pytest.raises(UsageError, match="trained with the observations"):
        agent.make_env(keys="qp")
    with pytest.raises(UsageError, match="trained with the observations"):
        evaluate_agents([str(tmp_path)], {"env.options": {"keys": "qp"}})


def test_a_stacked_agent_keeps_to_the_mask_of_its_newest_frame(tmp_path):
    settings = {"algorithm.name": "ppo", "observation.frames": 2, "env.options.keys": ["p", "action_mask"]}
    agent = hpcrl.load(train("robot", tmp_path, settings))
    assert agent.act(agent.make_env().reset()[0]) == 1


@pytest.mark.parametrize(
    ("space", "name", "picture_of"),
    [
        (
            Dict(cameras=Dict(left=PICTURE), speed=NUMBER),
            "cameras.left",
            lambda seen: seen["cameras"]["left"],
        ),
        (Tuple([NUMBER, PICTURE]), "1", lambda seen: seen[1]),
    ],
)
def test_a_picture_at_any_depth_is_stacked_as_a_picture(space, name, picture_of):
    env = FrameStack(Sampled(space=space), 2, by_planes=True)
    env.reset()
    first = picture_of(env.env.seen)
    stacked = env.step(0)[0]
    np.testing.assert_array_equal(stacked[name], np.dstack([first, picture_of(env.env.seen)]))
    assert [part.shape for part in Spaces.of(env, flatten=False).parts] == [(2,), (24, 24, 6)]


def test_an_exported_network_takes_an_input_that_it_ignores():
    class Doubles(torch.nn.Module):
        def forward(self, used, ignored):
            return 2 * used

    model = to_onnx(Doubles(), {"used": torch.ones(1, 1), "ignored": torch.ones(1, 3)}, ["out"])
    inputs = {"used": np.ones((2, 1), np.float32), "ignored": np.ones((2, 3), np.float32)}
    assert onnxruntime.InferenceSession(model).run(None, inputs)[0].tolist() == [[2], [2]]
