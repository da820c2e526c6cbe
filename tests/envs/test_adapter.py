"""Other people's environments, as they come out of `make_task`."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from hpcrl.envs.construction import make_task
from hpcrl.envs.masks import as_masks
from hpcrl.envs.spaces import has_planes_last
from hpcrl.envs.wrappers import FrameStack
from hpcrl.runtime.errors import UsageError
from tests.tasks import Cue


class Odd(Cue):
    """A cue whose attributes, methods too, are replaced by those given."""

    def __init__(self, **changes):
        super().__init__()
        vars(self).update(changes)


gymnasium.register("Odd-v0", Odd, max_episode_steps=3)


def odd(**changes):
    return make_task("Odd-v0", disable_env_checker=True, **changes)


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
        (lambda: as_masks([[1, 0]], spaces.Discrete(3), "Odd"), "2 values, for 3 actions"),
        (lambda: as_masks([[1, 1, 0, 0]], spaces.MultiDiscrete([2, 2]), "Odd"), "allows nothing"),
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


def test_a_part_without_a_fixed_size_is_left_out_with_a_warning(capsys):
    parts = spaces.Dict(place=spaces.Discrete(3), story=spaces.Space())
    env = odd(observation_space=parts, draw=lambda: {"place": 1, "story": "Once"})
    assert env.reset()[0] == {"place": 1} and "does not see story" in capsys.readouterr().err


def test_a_mask_for_each_choice_is_joined():
    masks = as_masks([([0, 1], [1, 0, 1]), None], spaces.MultiDiscrete([2, 3]), "")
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
        odd(observation_space=space, cue=0, draw=lambda: np.full((1, 2, 2), next(count))), 3, axis=0
    )
    env.reset()
    observation = env.step(0)[0]
    assert observation in env.observation_space and observation[:, 0, 0].tolist() == [0, 1, 2]


def test_minigrid_shows_its_own_one_hot_view():
    wrappers = pytest.importorskip("minigrid.wrappers")
    ours = make_task("MiniGrid-DoorKey-6x6-v0")
    theirs = wrappers.OneHotPartialObsWrapper(gymnasium.make("MiniGrid-DoorKey-6x6-v0"))
    np.testing.assert_array_equal(ours.reset(seed=3)[0], theirs.reset(seed=3)[0]["image"])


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
