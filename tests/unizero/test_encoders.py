"""The encoders that are made for a CPU."""

import numpy as np
import onnxruntime
import pytest
import torch
from numpy.testing import assert_allclose

from hpcrl.unizero.export import as_onnx
from hpcrl.unizero.networks.keypoints import Keypoints
from hpcrl.unizero.tasks.background import measure_background
from hpcrl.unizero.tasks.envs import describe_task, make_env
from hpcrl.unizero.tasks.task import Background
from tests.unizero.helpers import BOARD, LOOKING, random_model, settings

BROWN = np.array([144, 72, 17], np.float32)[:, None, None] * np.ones((16, 21), np.float32)


def scenes(count):
    return torch.from_numpy(BROWN).byte().repeat(count, 1, 1, 1)


def test_a_keypoint_is_the_centre_of_the_thing_whose_colour_it_weighs_most():
    keypoints, images = Keypoints(BROWN.shape, 2, Background(BROWN, np.ones(16, np.float32))), scenes(1)
    images[0, 1, 3:6, 20] = 200  # Green, on the right.
    images[0, 2, 15, 4:7] = 200  # Blue, at the bottom.
    keypoints.logit_weights.data = 3 * torch.eye(7)[:, 1:3]
    _, x, y = keypoints(images).detach().view(3, 2)
    assert_allclose([x, y], [[1, -0.5], [4 / 7.5 - 1, 1]], atol=1e-4)


def test_the_foreground_alone_gives_the_sums_and_the_gradient_of_all_pixels():
    torch.manual_seed(0)
    keypoints, images = Keypoints(BROWN.shape, 5, Background(BROWN, np.float32([1, 1, 0, 1] * 4))), scenes(4)
    images[1, :, 2:5, 3:9] = torch.randint(256, (3, 3, 6))
    images[2] += torch.randint(8, BROWN.shape, dtype=torch.uint8)  # On both sides of the threshold.
    images[3] = torch.randint(256, BROWN.shape)
    sums = keypoints.sums_over_foreground(images), keypoints.sums_over_all(images)
    shares = [some / (sums[1][:, :1].detach() + 1e-30) for some in sums]
    torch.testing.assert_close(*shares, rtol=1e-3, atol=1e-4)
    upstream = torch.randn(3, 3, 5)
    gradients = [torch.autograd.grad(some[1:], keypoints.logit_weights, upstream) for some in shares]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)
    keypoints(images).sum().backward()
    assert keypoints.logit_weights.grad.isfinite().all()


def test_pongs_background_has_no_ball_and_its_score_is_not_seen():
    config = settings("env.id=ALE/Pong-v5")
    task = describe_task(config.env, "ALE/Pong-v5")
    image, seen_rows = measure_background(task, config.env)
    assert np.ptp(image[:, 12:58, 10:54], axis=(1, 2)).max() == 0
    assert not seen_rows[:6].any() and seen_rows[10:].all()
    with make_env(config.env, task.id) as env:
        env.reset(seed=5)
        screen = task.model_inputs(np.array([env.step(0)[0] for _ in range(30)]))[-1]
    assert 10 < np.count_nonzero((screen != image).any(0)) < 200


def test_an_egocentric_view_moves_with_a_lone_thing_and_ends_at_its_radius():
    encoder = random_model(settings("model.egocentric_radius=1"), [BOARD]).views[0].encoder
    encoder.scale.zero_()  # Leaves only the views.

    def latent(player, *others):
        board = torch.zeros(BOARD.board_shape)
        board[(*player, 0)] = 1
        for other in others:
            board[(*other, 1)] = 1
        return encoder(board.view(1, -1))

    beside = latent((0, 0), (0, 1), (5, 3))
    torch.testing.assert_close(latent((3, 2), (3, 3), (1, 2)), beside)
    assert not torch.allclose(latent((3, 2), (4, 2), (1, 2)), beside, atol=1e-2)
    torch.testing.assert_close(latent((2, 3), (3, 0), (5, 0)), latent((2, 3)))  # No wrapping around.


@pytest.mark.parametrize("task", [LOOKING, BOARD])
def test_an_export_gives_the_models_latents(task):
    view = random_model(settings("model.image_encoder=keypoints", "model.egocentric_radius=2"), [task]).views[
        0
    ]
    rng, shape = np.random.default_rng(0), (5, 3, *task.observation_shape)
    seen = ((rng.random(shape) < 0.05) * (255 if task.is_image else 1)).astype(task.spaces.input_type)
    seen[0] = 0
    inputs = {"observations": seen, "actions": np.zeros((5, 3), np.int64)}
    (latents,) = onnxruntime.InferenceSession(as_onnx(view)).run(["latents"], inputs)
    assert_allclose(latents, view.encode(torch.from_numpy(seen)), atol=1e-3)
