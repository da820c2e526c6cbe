"""Other people's environments, as they come out of `make_task`."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from hpcrl.envs.actions import ActionLayout
from hpcrl.envs.batch import EnvList
from hpcrl.envs.construction import make_task
from hpcrl.envs.masks import as_masks
from hpcrl.envs.parts import has_planes_last
from hpcrl.envs.spaces import Spaces
from hpcrl.envs.variant import REGISTERED, Variant
from hpcrl.envs.wrappers import FrameStack
from hpcrl.runtime.comm.group import finish
from hpcrl.runtime.errors import Fault, UsageError
from tests.tasks import Cue


class Odd(Cue):
    """A cue whose attributes, methods too, are replaced by those given."""

    def __init__(self, **changes):
        super().__init__()
        vars(self).update(changes)


gymnasium.register("Odd-v0", Odd, max_episode_steps=3)


def odd(variant=REGISTERED, **changes):
    return make_task("Odd-v0", variant, disable_env_checker=True, **changes)


def stepping(*answer):
    env = odd(step=lambda action: (np.zeros(2, np.float32), *answer))
    env.reset()
    return env.step(0)


@pytest.mark.parametrize("reward", [np.array([2.0]), np.array([[2]]), np.float32(2), [2]])
def test_a_reward_of_one_number_is_that_number(reward):
    assert type(found := stepping(reward, False, False, {})[1]) is float and found == 2


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: stepping(np.zeros(2), False, False, {}), "reward .* must be one number"),
        (lambda: stepping(None, False, False, {}), "reward None"),
        (lambda: stepping(1.0, False, {}), "4 values, and must return .* truncated"),
        (lambda: odd(reset=lambda: np.zeros(2)), "reset must take seed"),
        (lambda: odd(reset=lambda **_: np.zeros(2)).reset(), "an observation and an info"),
        (lambda: odd(observation_space=spaces.Space()), "has no fixed size"),
        (lambda: odd(observation_space=spaces.Sequence(spaces.Discrete(2))), "has no fixed size"),
        (lambda: as_masks([[1, 0]], ActionLayout.of(spaces.Discrete(3)), "Odd"), "2 values, for 3 actions"),
        (
            lambda: as_masks([[1, 1, 0, 0]], ActionLayout.of(spaces.MultiDiscrete([2, 2])), "Odd"),
            "allows nothing",
        ),
    ],
)
def test_what_cannot_work_is_refused_by_name(use, message):
    with pytest.raises(UsageError, match=message):
        use()


def test_huge_bounds_are_infinite_and_the_time_limit_still_holds():
    largest = np.finfo(np.float32).max
    env = odd(action_space=spaces.Box(np.float32([-largest, -5, 0]), np.float32([largest, 5, 1e10])))
    assert (env.action_space.low.tolist(), env.action_space.high.tolist()) == (
        [-np.inf, -5, 0],
        [np.inf, 5, np.inf],
    )
    env.reset()
    assert [env.step([0])[3] for _ in range(3)] == [False, False, True]


def test_a_part_without_a_fixed_size_is_left_out_only_by_name_or_in_an_older_run(capsys):
    parts = spaces.Dict(place=spaces.Discrete(3), story=spaces.Space())
    changes = {"observation_space": parts, "draw": lambda: {"place": 1, "story": "Once"}}
    with pytest.raises(UsageError, match=r"env.drop=\[story\]"):
        odd(**changes)
    with pytest.raises(UsageError, match=r"names tale, .* place, story"):
        odd(Variant(drop=["tale"]), **changes)
    assert odd(Variant(drop=["story"]), **changes).reset()[0] == {"place": 1} and not capsys.readouterr().err
    assert odd(Variant(drop=None), **changes).reset()[0] == {"place": 1}
    assert "does not see story" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "space"), [("observation_space", spaces.Box(0, 1, (3,))), ("action_space", spaces.Discrete(4))]
)
def test_a_space_that_grows_at_a_reset_is_refused(name, space):
    env = odd()
    env.unwrapped.draw = lambda: setattr(env.unwrapped, name, space)
    with pytest.raises(UsageError, match=f"changed the shape of its {name}"):
        env.reset()


def test_an_observation_of_another_shape_is_blamed_on_the_environment():
    envs = EnvList("Odd-v0", lambda: odd(draw=lambda: np.zeros(3)), 1, Spaces.of(odd()))
    with pytest.raises(Fault, match=r"Odd-v0 gave .* shape \(3,\)"):
        finish(envs.reset([0]))


def test_action_masks_is_asked_only_while_the_episode_goes_on():
    masks = iter([[True, False], [False, True]])
    ends = iter([False, True])
    env = odd(action_masks=lambda: next(masks), step=lambda _: (np.zeros(2), 0.0, next(ends), False, {}))
    infos = env.reset()[1], env.step(0)[4], env.step(1)[4]
    assert [list(info["action_mask"]) for info in infos] == [[True, False], [False, True], [False, False]]


def test_a_mask_for_each_choice_is_joined():
    masks = as_masks([([0, 1], [1, 0, 1]), None], ActionLayout.of(spaces.MultiDiscrete([2, 3])), "")
    assert masks.astype(int).tolist() == [[0, 1, 1, 0, 1], [1] * 5]


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((8, 8, 12), True), ((12, 8, 8), False), ((210, 160, 3), True), ((4, 84, 84), False)],
)
def test_planes_are_found_at_either_end(shape, expected):
    assert has_planes_last(shape) == expected


def test_frames_of_bytes_stack_as_planes():
    count = iter(range(1, 9))
    space = spaces.Box(0, 9, (1, 2, 2), np.uint8)
    env = FrameStack(
        odd(observation_space=space, cue=0, draw=lambda: np.full((1, 2, 2), next(count))), 3, by_planes=True
    )
    env.reset()
    observation = env.step(0)[0]
    assert observation in env.observation_space and observation[:, 0, 0].tolist() == [0, 1, 2]


def test_a_minatar_episode_depends_on_its_seed_alone():
    pytest.importorskip("minatar")
    env = make_task("MinAtar/Breakout-v1", sticky_action_prob=0.9, render_mode="rgb_array")

    def second_frame(earlier_action):
        env.reset(seed=1)
        env.unwrapped.game.last_action = earlier_action
        env.reset(seed=0)
        return env.step(0)[0]

    np.testing.assert_array_equal(second_frame(1), second_frame(3))
    assert env.render().dtype == np.uint8 and env.render().max() > 100
