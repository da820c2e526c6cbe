"""The observations and the camera, on the real panda-gym."""

import itertools

import gymnasium
import numpy as np
import pytest

from hpcrl.envs.spaces import Spaces
from hpcrl.envs.wrappers import FrameStack
from hpcrl.robot.agent import make_agent
from hpcrl.robot.model import starting_model
from hpcrl.robot.tasks.camera import Camera
from hpcrl.robot.tasks.construction import make_env, spaces_of
from hpcrl.robot.tasks.panda import PandaObservation
from hpcrl.runtime.errors import UsageError
from tests.robot.tasks import configured, resolved

pytest.importorskip("panda_gym")

COARSE = "camera.meshes=coarse"


def made(*words):
    return make_env(configured(*words), None)


def test_worked_projections():
    found = Camera(configured().camera).project([[0, -0.1, 0], [0, 0, 0], [0.1, 0.1, 0.02]])
    np.testing.assert_allclose(found, [[0, 0], [0.16159, -0.09269], [0.49223, -0.13212]], atol=1e-5)


@pytest.mark.parametrize(
    "camera",
    [
        ("camera.width=96", "camera.height=96"),
        ("camera.width=160", "camera.height=96", "camera.yaw=110", "camera.pitch=-50", "camera.antialias=1"),
    ],
)
def test_a_projected_keypoint_lands_on_its_object(camera):
    """The cube is green and the plate blue. Their pixels' centre must be within a pixel of the keypoint."""
    with made(
        "env.id=PandaPush-v3", "observation.keypoints=true", "camera.marker=plate", COARSE, *camera
    ) as env:
        env.unwrapped.robot.neutral_joint_values[0] = 2.5  # Swings the arm out of the way.
        for seed in (0, 2, 3):
            keypoints = env.reset(seed=seed)[0]["keypoints"]
            image = env.scene.image().astype(int)
            size = np.array(image.shape[:0:-1])
            for keypoint, channel in zip(keypoints, (1, 2), strict=False):
                rows, columns = np.nonzero(image[channel] - image[0] > 70)
                centre = np.array([columns.mean(), rows.mean()]) + 0.5
                assert len(rows) > 5 and abs((keypoint + 1) / 2 * size - centre).max() < 1


def test_the_image_is_panda_gyms_own_without_shadows_and_averaged():
    with made("camera.width=24", "camera.height=16", "camera.antialias=3", COARSE) as env:
        env.reset(seed=0)
        client, asked = env.unwrapped.sim.physics_client, env.unwrapped.sim.physics_client.getCameraImage
        image = env.scene.image()
        assert env.render().shape == (256, 384, 3)
        client.getCameraImage = lambda **options: asked(**options | {"shadow": 0})
        fine = env.unwrapped.sim.render(72, 48, np.array([0, -0.1, 0]), 0.7, 45, -35, 0)
    expected = fine.reshape(16, 3, 24, 3, 3).mean((1, 3)).transpose(2, 0, 1)
    assert image.dtype == np.uint8 and abs(image - expected).max() <= 0.5 and expected.std() > 20


@pytest.mark.parametrize(("env_id", "seed"), [("PandaPush-v3", 41), ("PandaReach-v3", 45)])
def test_a_solved_start_is_replaced_in_a_repeatable_way(env_id, seed):
    with made(f"env.id={env_id}") as env:
        assert env.unwrapped.reset(seed=seed)[1]["is_success"]
        goals = []
        for _ in range(2):
            starts = [env.reset(seed=seed), env.reset()]
            assert not any(info["is_success"] for _, info in starts)
            goals.append([tuple(observation["immeasurable"][-3:]) for observation, _ in starts])
    assert goals[0] == goals[1] and goals[0][0] != goals[0][1]


@pytest.mark.parametrize(
    ("name", "measurable", "immeasurable", "actions", "bodies"),
    [
        ("ReachJointsDense", 6, 3, 7, ["target"]),
        ("Slide", 6, 15, 3, ["object", "target"]),
        ("PickAndPlace", 7, 15, 4, ["object", "target"]),
        ("Stack", 7, 30, 4, ["object1", "object2", "target1", "target2"]),
    ],
)
def test_the_parts_of_each_task(name, measurable, immeasurable, actions, bodies):
    with made(f"env.id=Panda{name}-v3", "observation.keypoints=true") as env:
        start, _ = env.reset(seed=0)
        seen, panda = env.step(env.action_space.high)[0], env.unwrapped
        assert env.observation_space.contains(seen) and env.action_space.shape == (actions,)
        assert (len(seen["measurable"]), len(seen["immeasurable"])) == (measurable, immeasurable)
        np.testing.assert_allclose(seen["measurable"], panda.robot.get_obs(), rtol=1e-6)
        np.testing.assert_allclose(seen["immeasurable"], [*panda.task.get_obs(), *panda.task.goal], rtol=1e-6)
        assert env.scene.keypoint_names == [*bodies, "link4", "link5", "link11"]
        assert start["keypoints"][-3:-1, 1] == pytest.approx([-1.52, -1.24], abs=0.01)


def test_an_agent_trained_on_state_also_takes_panda_gyms_own_observation():
    config = resolved("env.id=PandaPush-v3")
    with make_env(config, None) as env:
        agent = make_agent(config, starting_model(config, spaces_of(env, config), None, None))
        np.testing.assert_array_equal(
            agent.act(env.reset(seed=0)[0]), agent.act(env.unwrapped.reset(seed=0)[0])
        )


def test_every_mix_of_parts_is_stacked_and_flattened_in_order():
    names = "feature_points", "immeasurable", "keypoints", "measurable"
    with gymnasium.make("PandaReach-v3") as bare:
        whole = None
        for switches in list(itertools.product([True, False], repeat=4))[:-1]:
            words = (f"observation.{name}={on}" for name, on in zip(names, switches, strict=True))
            config = configured(*words, "camera.width=8", "camera.height=8", "camera.antialias=1")
            plain = PandaObservation(
                bare, config, (lambda image: image[:, 4, 3:5] / 255) if switches[0] else None
            )
            env = FrameStack(plain, 2)
            first = env.reset(seed=0)[0]
            whole = whole or plain.reset(seed=0)[0]
            parts = [whole[name] for name in itertools.compress(names, switches)]
            expected = np.concatenate([np.concatenate([0 * part, part], -1).ravel() for part in parts])
            np.testing.assert_allclose(Spaces.of(env).encode([first])[0], expected, atol=1e-6)


def test_the_looks_leave_the_physics_alone():
    paths = []
    for looks in ((), (COARSE, "camera.marker=ball")):
        with made("env.id=PandaPickAndPlace-v3", *looks) as env:
            seen, path = env.reset(seed=3)[0], []
            for step in range(30):  # Go down to the cube, grip it, and lift.
                towards = seen["immeasurable"][:3] - seen["measurable"][:3] + [0, 0, 0.06 * (step < 8)]
                move = np.clip(15 * towards, -1, 1) if step < 22 else [0, 0, 1]
                seen = env.step(np.array([*move, 1 if step < 18 else -1], np.float32))[0]
                path.append([*seen["measurable"][:3], *seen["immeasurable"][:3]])
            paths.append(path)
    assert paths[0][-1][5] > 0.08
    np.testing.assert_allclose(*paths, atol=2e-3)


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["env.id=PandaFlip-v3"], "texture"),
        (["env.id=PandaRech-v3"], "PandaReach-v3"),
        (["camera.marker=plate"], "on the table"),
        (["keypoints.bodies=[targt]"], "Did you mean target"),
        (["env.options={colour: red}"], "env.options"),
    ],
)
def test_what_cannot_be_built_is_refused(words, named):
    with pytest.raises(UsageError, match=named):
        made(*words)
