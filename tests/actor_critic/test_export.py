"""Exported models in onnxruntime, against the agent and the network that they were made from."""

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, Tuple

from hpcrl.actor_critic.export import export
from hpcrl.envs.parts import leaves, value_at
from hpcrl.envs.spaces import Spaces
from hpcrl.rl.on_policy.export import write_model
from hpcrl.rl.on_policy.networks.plain import build_network
from hpcrl.rl.on_policy.policy import Policy
from hpcrl.rl.policy import Agent
from tests.actor_critic.definitions import ACTIONS
from tests.actor_critic.helpers import CATCH, new_model, random_masks, random_observations, save_untrained

pytestmark = pytest.mark.filterwarnings("error::torch.jit.TracerWarning", "error::UserWarning")

VECTOR, PICTURE = Box(-3, 3, (4,)), Box(0, 255, (20, 20, 3), np.uint8)


def as_row(space, action):
    return np.concatenate([np.ravel(value_at(action, path)) for path, _ in leaves(space)])


def assert_acts_like_the_agent(model, directory, *, masked, inputs_of=lambda seen: {"observations": seen}):
    """Play three steps of five episodes."""
    spaces, rng = model.spaces, np.random.default_rng(0)
    write_model(model, str(directory / "out.onnx"), masked=masked)
    session, policy = onnxruntime.InferenceSession(directory / "out.onnx"), Policy.of(model)
    agents, memory, taken = [Agent(policy, spaces, None) for _ in range(5)], policy.blank_memory(5), []
    spaces.observation.seed(0)
    for _ in range(3):
        observations = [spaces.observation.sample() for _ in agents]
        each = [inputs_of(observation) for observation in observations]
        inputs = {name: np.stack([own[name] for own in each]) for name in each[0]}
        inputs |= {"action_mask": random_masks(spaces.layout, 5, rng)} if masked else {}
        inputs |= {} if memory is None else {"memory": memory}
        names = [output.name for output in session.get_outputs()]
        outputs = dict(zip(names, session.run(None, inputs), strict=True))
        memory = outputs.get("next_memory")

        if isinstance(spaces.action, Discrete):
            outputs["actions"] = outputs["logits"].argmax(1) + spaces.action.start
        assert spaces.action.shape in (None, outputs["actions"].shape[1:])
        for row, agent in enumerate(agents):
            action = agent.act(observations[row], inputs["action_mask"][row] if masked else None)
            assert spaces.action.contains(action)
            taken.append(as_row(spaces.action, action))
            np.testing.assert_allclose(outputs["actions"][row].ravel(), taken[-1], atol=1e-4)
    assert np.ptp(taken, axis=0).any()


@pytest.mark.parametrize("kind", ACTIONS)
@pytest.mark.parametrize(("memory", "masked"), [("none", False), ("none", True), ("gru", True)])
def test_every_kind_of_action_is_the_agents(kind, memory, masked, tmp_path, capfd):
    model = new_model(Spaces(VECTOR, ACTIONS[kind]), memory=memory)
    assert_acts_like_the_agent(model, tmp_path, masked=masked and kind != "Box")
    assert "warning" not in capfd.readouterr().err.lower()


@pytest.mark.parametrize(
    ("observation", "inputs_of"),
    [
        (
            Dict(camera=Dict(left=PICTURE), field=Box(-9, 9, (33, 33)), gear=Discrete(2), speed=VECTOR),
            lambda seen: {
                "vector": np.float32([seen["gear"] == 0, seen["gear"] == 1, *seen["speed"]]),
                "field": seen["field"],
                "camera.left": seen["camera"]["left"],
            },
        ),
        (Tuple([PICTURE, VECTOR]), lambda seen: {"picture0": seen[0], "vector": seen[1]}),
        (
            Dict(memory=PICTURE, speed=VECTOR, vector=PICTURE),
            lambda seen: {
                "memory_picture": seen["memory"],
                "other_numbers": seen["speed"],
                "vector": seen["vector"],
            },
        ),
    ],
    ids=["Dict", "Tuple", "names that are taken"],
)
def test_each_part_of_an_observation_is_an_input(observation, inputs_of, tmp_path):
    model = new_model(Spaces(observation, ACTIONS["nested"], flatten=False), memory="gru")
    assert_acts_like_the_agent(model, tmp_path, masked=True, inputs_of=inputs_of)


@pytest.mark.parametrize(
    "words",
    [
        (f"env.id={CATCH}", "model.name=examples.actor_critic.two_towers:TwoTowers"),
        ("env.id=CartPole-v1",),
        ("env.id=Strategy-v0",),
        ("model.name=elf_rts",),
        ("env.id=ALE/Pong-v5",),
    ],
)
def test_the_command_writes_the_networks_logits_and_values(tmp_path, words):
    model = save_untrained(tmp_path, *words)
    export(str(tmp_path), str(tmp_path / "out.onnx"), {})
    observations = random_observations(model.spaces, 5)
    session = onnxruntime.InferenceSession(tmp_path / "out.onnx")
    found = session.run(["logits", "values"], {"observations": observations})
    expected = build_network(model, torch.device("cpu"))(torch.from_numpy(observations))
    for exported, own in zip(found, expected, strict=True):
        np.testing.assert_allclose(exported, own.detach(), rtol=1e-3, atol=1e-5)
