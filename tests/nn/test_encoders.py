"""The encoders' inputs and hand-tuned layers, against plain numpy and torch."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

from hpcrl.envs.parts import Part
from hpcrl.envs.spaces import Spaces
from hpcrl.nn import encoders
from hpcrl.nn.encoders import inputs, layers
from hpcrl.nn.encoders.memory import Gru
from hpcrl.nn.onnx_graph import cpu_session
from hpcrl.nn.torch_export import to_onnx
from hpcrl.rl.learning.normaliser import Normaliser, initial_normalisation


def bytes_part(shape):
    return Part("screen", Box(0, 255, tuple(shape), np.uint8))


def less_background(part, mean):
    arrays = initial_normalisation([part], [part.size], standardises=True)
    arrays["0.shift"][:] = mean
    (layer,) = inputs.Normalisation([part], ["atari"], arrays).children()
    return layer


def test_the_background_is_taken_away_alike_by_the_kernel_and_in_an_exported_graph():
    background = less_background(bytes_part((1, 1, 256)), np.arange(256) - 0.3)
    screens = torch.arange(256, dtype=torch.uint8).view(-1, 1, 1, 1).repeat(1, 1, 1, 256)
    found, exact = background(screens).squeeze().numpy(), np.arange(256)[:, None] - np.arange(256)
    assert np.array_equal(found[abs(exact) <= 15], exact[abs(exact) <= 15])
    assert (np.diff(found.astype(int), axis=0) >= 0).all() and abs(found - exact / 2).max() <= 8
    session = cpu_session(to_onnx(background, {"screens": screens}, ["differences"]), 1)
    assert np.array_equal(session.run(None, {"screens": screens.numpy()})[0].squeeze(), found)


@pytest.mark.parametrize("shape", [(3, 64, 64), (1, 43, 50), (4, 84, 84), (41, 47, 8)])
def test_the_screen_encoder_sees_its_last_rows_and_columns(shape):
    torch.manual_seed(0)
    part = bytes_part(shape)
    encoder = layers.Encoder([part], ["screen"], hidden=[], activation="relu", picture_width=32).eval()
    screens = torch.randint(100, (1, *shape), dtype=torch.uint8).repeat(3, 1, 1, 1)
    rows, columns = (1, 2) if shape[2] == 8 else (2, 3)
    screens[1:2].select(rows, -1).fill_(255)
    screens[2:].select(columns, -1).fill_(255)
    plain, *marked = encoder([screens])
    assert all((plain - other).abs().max() > 1e-3 for other in marked)


@pytest.mark.parametrize("shape", [(4, 5, 7), (16, 20, 20), (3, 8, 8)])
@pytest.mark.parametrize("bfloat16", [False, True])
def test_bytes_become_fractions_in_the_same_places(shape, bfloat16):
    observations, planes = (
        torch.randint(256, (3, *shape), dtype=torch.uint8),
        inputs.Planes(bytes_part(shape)),
    )
    differences = observations.view(torch.int8)
    with torch.autocast("cpu", enabled=bfloat16):
        found = planes(observations).float(), planes(differences).float()
    expected = observations / 255, differences / 32
    torch.testing.assert_close(found, expected, rtol=2**-8 if bfloat16 else 1e-6, atol=0)


@pytest.mark.parametrize("count", [1, 6])
def test_torch_splits_observations_as_numpy_does(count):
    """The picture's odd number of bytes leaves the rows' floats unaligned."""
    space = Dict(a=Box(0, 255, (19, 19, 3), np.uint8), b=Box(-1, 1, (33, 33)), c=Box(-1, 1, (3,)), seed=0)
    spaces, observations = Spaces(space, Discrete(2), flatten=False), [space.sample() for _ in range(count)]
    found = inputs.split(torch.from_numpy(spaces.encode(observations)), spaces.parts)
    for part, key in zip(found, "cba", strict=True):
        np.testing.assert_array_equal(part, [observation[key] for observation in observations], strict=False)


@pytest.mark.parametrize(
    ("shape", "to_planes"),
    [((3, 20, 24), (0, 1, 2, 3)), ((20, 24, 3), (0, 3, 1, 2)), ((2, 20, 24, 3), (0, 1, 4, 2, 3))],
)
def test_a_vector_is_standardised_by_number_and_a_field_by_plane_and_bytes_stay(shape, to_planes):
    rng, names = np.random.default_rng(0), ["dense", "grid", "grid"]
    parts = [Part("a", Box(-9, 9, (5,))), Part("b", Box(-9, 9, shape)), bytes_part((4, 20, 20))]
    vectors, fields = (rng.normal(*rng.uniform(1, 9, (2, *p.shape)), (40, *p.shape)) for p in parts[:2])
    batch = [vectors.astype("f"), fields.astype("f"), rng.integers(256, size=(40, 4, 20, 20), dtype="u1")]
    sizes = encoders.normalisation_sizes(parts, names, standardises=True)
    arrays = initial_normalisation(parts, sizes, standardises=True)
    normaliser = Normaliser(arrays, parts, None, is_pretrained=False)
    for some in slice(0, 7), slice(7, 40):
        normaliser.add_observations([part[some] for part in batch])
    normaliser.standardise()

    found = inputs.Normalisation(parts, names, arrays)(list(map(torch.from_numpy, batch)))

    planes, axes = fields.transpose(to_planes).reshape(40, -1, 20, 24), (0, 2, 3)
    by_plane = (planes - planes.mean(axes, keepdims=True)) / planes.std(axes, keepdims=True)
    np.testing.assert_allclose(found[0], (vectors - vectors.mean(0)) / vectors.std(0), atol=1e-5)
    np.testing.assert_allclose(found[1], by_plane, atol=1e-5)
    np.testing.assert_array_equal(found[2].numpy(), batch[2], strict=True)


def test_the_gru_is_torchs_and_forgets_between_episodes():
    ours, theirs, steps = Gru(5), torch.nn.GRU(5, 5), torch.randn(6, 1, 5)
    pairs = ("ih", ours.from_inputs), ("hh", ours.from_memory)
    theirs.load_state_dict({f"{n}_{k}_l0": p for k, layer in pairs for n, p in layer.named_parameters()})
    memory, continues = torch.randn(1, 5), torch.arange(6)[:, None] != 3
    expected = torch.cat([theirs(steps[:4], memory[None])[0], theirs(steps[4:])[0]])
    torch.testing.assert_close(ours(steps, memory, continues), expected)
