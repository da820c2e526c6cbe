"""Observations, actions and masks of every kind of space, against gymnasium's own functions."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple, flatten

from hpcrl.envs.actions import ActionLayout
from hpcrl.envs.masks import as_masks
from hpcrl.envs.spaces import Spaces
from hpcrl.runtime.errors import UsageError

CHOICES = MultiDiscrete([[2, 4], [1, 3]], start=[[0, 1], [5, -1]])
DISCRETE = {
    "Discrete": Discrete(5, start=-2),
    "MultiDiscrete": MultiDiscrete([3, 2], start=[1, -1]),
    "table of choices": CHOICES,
    "MultiBinary": MultiBinary([2, 3]),
    "Tuple": Tuple([Discrete(2), MultiBinary(2), Discrete(3, start=7)]),
    "unsorted Dict": Dict([("z", Tuple([MultiBinary(1), CHOICES])), ("a", Dict(b=Discrete(4, start=1)))]),
}
OTHERS = {
    "Box": Box(np.float32([[-1, 0], [2, -np.inf]]), np.float32([[1, 5], [np.inf, np.inf]])),
    "doubles": Box(-2, 3, (3,), np.float64),
    "whole numbers": Box(-3, 9, (2,), np.int64),
    "one number": Box(0, 1, ()),
    "mixed": Dict(a=Box(0, 255, (2,), np.uint8), b=Tuple([Discrete(3, start=1), Box(-1, 1, (1, 2))])),
}
EVERY_SPACE = pytest.mark.parametrize("space", (DISCRETE | OTHERS).values(), ids=DISCRETE | OTHERS)
DISCRETE_SPACES = pytest.mark.parametrize("space", DISCRETE.values(), ids=DISCRETE)


def samples(space, count=5, **options):
    space.seed(0)
    return [space.sample(**options) for _ in range(count)]


def of_actions(space):
    return Spaces(Discrete(2), space)


@EVERY_SPACE
@pytest.mark.parametrize("is_flat", [True, False])
def test_observations_are_encoded_as_gymnasium_flattens_them(space, is_flat):
    spaces, observations = Spaces(space, Discrete(2), flatten=is_flat), samples(space)
    batch, expected = spaces.encode(observations), [flatten(space, one) for one in observations]
    assert (batch.shape, batch.dtype) == ((5, *spaces.input_shape), np.float32)
    np.testing.assert_allclose(batch.reshape(5, -1), expected, rtol=1e-6)
    np.testing.assert_array_equal(spaces.encode(list(batch)), batch)


@EVERY_SPACE
def test_spaces_come_back_from_their_stored_form(space):
    stored = Spaces.from_tree(Spaces(space, space, flatten=False, masked=True).tree())
    assert stored == Spaces(space, space, flatten=False, masked=True)
    (observation,) = samples(space, 1)  # Equality overlooks the order of a Dict.
    np.testing.assert_array_equal(flatten(stored.observation, observation), flatten(space, observation))


def test_pictures_and_fields_are_parts_of_their_own_beside_one_vector():
    cameras = Tuple([Box(0, 255, (19, 19, 3), np.uint8), Box(0, 255, (4, 4, 3), np.uint8)])
    space = Dict(a=Discrete(3, start=1), b=cameras, c=Box(-1, 1, (40, 30), np.float64), d=Box(0, 1, (200, 6)))
    spaces, observations = Spaces(space, Discrete(2), flatten=False), samples(space, 6)

    vectors, fields, pictures = spaces.split(spaces.encode(observations).reshape(2, 3, -1))

    assert [part.name for part in spaces.parts] == ["vector", "c", "b.0"]
    assert [part.dtype for part in (vectors, fields, pictures)] == [np.float32, np.float32, np.uint8]
    for index, seen in zip(np.ndindex(2, 3), observations, strict=True):
        rest = np.arange(1, 4) == seen["a"], seen["b"][1].ravel(), seen["d"].ravel()
        np.testing.assert_array_equal(vectors[index], np.concatenate(rest))
        np.testing.assert_array_equal(fields[index], seen["c"].astype(np.float32))
        np.testing.assert_array_equal(pictures[index], seen["b"][0])


def test_a_lone_picture_in_a_dictionary_keeps_its_shape_and_another_shape_is_refused():
    space = Dict(screen=Box(0, 255, (20, 20, 3), np.uint8))
    spaces, observations = Spaces(space, Discrete(2), flatten=False), samples(space)
    expected = np.stack([observation["screen"] for observation in observations])
    np.testing.assert_array_equal(spaces.encode(observations), expected, strict=True)
    with pytest.raises(ValueError, match=r"shape \(3, 20, 20\)"):
        spaces.encode([{"screen": expected[0].T}])


@DISCRETE_SPACES
def test_decoding_undoes_gymnasiums_flattening(space):
    actions = samples(space, 20)
    decoded = of_actions(space).decode(np.float32([flatten(space, action) for action in actions]) - 0.5)
    np.testing.assert_equal(decoded, actions)


@EVERY_SPACE
def test_any_outputs_give_actions_of_the_space(space):
    spaces = of_actions(space)
    outputs = np.random.default_rng(0).normal(0, 3, (20, spaces.outputs)).astype(np.float32)
    assert all(space.contains(np.asarray(a) if space.shape == () else a) for a in spaces.decode(outputs))


def test_a_box_is_scaled_where_it_is_bounded_and_rounded_where_it_is_whole():
    outputs = np.float32([[0.5, -0.2, 7, -9], [3, -1, -1, 0.25]])
    np.testing.assert_allclose(
        of_actions(OTHERS["Box"]).decode(outputs), [[[0.5, 2], [7, -9]], [[1, 0], [2, 0.25]]]
    )
    np.testing.assert_equal(of_actions(OTHERS["whole numbers"]).decode(outputs[:, :2]), [[6, 2], [9, -3]])
    assert of_actions(DISCRETE["Discrete"]).decode(np.array([0, 4])) == [-2, 2]


def gymnasium_mask(space, rng):
    """Return a random mask of the kind that `space.sample` takes."""
    if isinstance(space, Dict):
        return {key: gymnasium_mask(part, rng) for key, part in space.items()}
    if isinstance(space, MultiBinary):
        return rng.integers(3, size=space.shape, dtype=np.int8)
    if isinstance(space, Discrete):
        return np.int8((rng.random(space.n) < 0.3) | (np.arange(space.n) == rng.integers(space.n)))
    return tuple(
        gymnasium_mask(space[number], rng)
        for number in range(len(space.nvec if isinstance(space, MultiDiscrete) else space))
    )


@DISCRETE_SPACES
@pytest.mark.parametrize("seed", range(3))
def test_a_mask_leaves_the_very_actions_that_gymnasium_samples_with_it(space, seed):
    rng, spaces = np.random.default_rng(seed), of_actions(space)
    mask, outputs = gymnasium_mask(space, rng), rng.normal(size=(60, spaces.outputs)).astype(np.float32)

    def values_met(actions):
        flat = np.array([flatten(space, action) for action in actions])
        return flat.min(0), flat.max(0)

    ours = spaces.decode(spaces.layout.masked(outputs, as_masks([mask] * 60, spaces.layout, "")))
    np.testing.assert_equal(values_met(ours), values_met(samples(space, 60, mask=mask)))


@pytest.mark.parametrize(
    ("space", "mask", "expected"),
    [
        (MultiBinary(2), [True, False], [1, 1, 1, 0]),
        (MultiBinary(2), [0, 1, 1, 1], [0, 1, 1, 1]),
        (MultiDiscrete([2, 2]), np.eye(2), [1, 0, 0, 1]),
        (Tuple([Discrete(3), Box(0, 1), Box(0, 1)]), [1, 0, 1], [1, 0, 1]),
        (Tuple([Box(0, 1), Discrete(2), Discrete(2)]), (None, None, [0, 1]), [1, 1, 0, 1]),
        (Dict(a=Discrete(2), b=Discrete(2)), {"b": [1, 0]}, [1, 1, 1, 0]),
    ],
)
def test_masks_may_be_flat_boolean_or_partial(space, mask, expected):
    assert as_masks([mask], ActionLayout.of(space), "").astype(int).tolist() == [expected]


@pytest.mark.parametrize(
    ("space", "mask", "message"),
    [
        (MultiDiscrete([2, 3]), ([1, 0, 1], [1, 1]), "does not fit"),
        (Tuple([Discrete(2), Discrete(3)]), ([1, 0, 1], [1, 1]), "does not fit"),
        (Dict(a=Discrete(2), b=Discrete(3)), {"a": [1, 0, 1], "b": [1, 1]}, "does not fit"),
        (Dict(a=Discrete(2)), {"c": [1, 0]}, "does not fit"),
        (MultiBinary(2), [1, 1, 0, 0], "allows nothing"),
        (Box(0, 1), [1], "not discrete"),
    ],
)
def test_a_wrong_mask_is_refused(space, mask, message):
    with pytest.raises(UsageError, match=f"Odd gave an action mask.* {message}"):
        as_masks([mask], ActionLayout.of(space), "Odd")


@pytest.mark.parametrize(
    ("first", "second", "fits"),
    [
        (Spaces(Box(0, 1, (3,)), Discrete(2)), Spaces(Box(-5, 5, (3,), np.float64), Discrete(2)), True),
        (Spaces(Box(0, 1, (3,)), Discrete(2)), Spaces(Discrete(3), Discrete(2)), True),
        (Spaces(Box(0, 1, (2, 3)), Discrete(2)), Spaces(Box(0, 1, (3, 2)), Discrete(2)), False),
        (of_actions(Discrete(2)), of_actions(Discrete(2, start=1)), False),
        (of_actions(Box(0, 1)), of_actions(Box(0, 2)), False),
        (of_actions(MultiDiscrete([2, 3])), of_actions(MultiDiscrete([3, 2])), False),
    ],
)
def test_a_model_fits_only_where_its_inputs_and_outputs_mean_the_same(first, second, fits):
    assert first.fits(second) == second.fits(first) == fits


def test_a_space_that_no_network_takes_is_named():
    with pytest.raises(UsageError, match="Text space"):
        of_actions(Tuple([Text(3)])).tree()
