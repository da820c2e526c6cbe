import gymnasium
import numpy as np
import pytest

from hpcrl.envs.construction import make_task, task_name
from hpcrl.envs.variant import REGISTERED, Variant
from hpcrl.runtime.errors import UsageError

wrappers = pytest.importorskip("minigrid.wrappers")
from hpcrl.envs.minigrid import WORDS, encode_mission  # noqa: E402

DOOR, FETCH = "MiniGrid-DoorKey-6x6-v0", "MiniGrid-Fetch-8x8-N3-v0"


@pytest.mark.parametrize(
    ("env_id", "variant", "name"),
    [
        (DOOR, REGISTERED, DOOR),
        (DOOR, Variant(drop=None), DOOR),
        (FETCH, Variant(drop=None), f"{FETCH} without mission"),
        (FETCH, Variant(drop=["mission"]), f"{FETCH} without mission"),
    ],
)
def test_with_no_mission_to_show_it_is_minigrids_own_one_hot_view(env_id, variant, name):
    ours, theirs = make_task(env_id, variant), wrappers.OneHotPartialObsWrapper(gymnasium.make(env_id))
    np.testing.assert_array_equal(ours.reset(seed=3)[0], theirs.reset(seed=3)[0]["image"])
    assert task_name(env_id, variant, {}) == name


def test_the_first_phrase_names_the_thing_to_fetch():
    env = make_task(FETCH)
    for seed in range(20):
        observation, _ = env.reset(seed=seed)
        words = {WORDS[index] for index in np.flatnonzero(observation["mission"][0])}
        assert words - {"go", "get", "fetch", "a"} == {env.unwrapped.targetColor, env.unwrapped.targetType}
        assert observation in env.observation_space


@pytest.mark.parametrize(
    "env_id", ["MiniGrid-LockedRoom-v0", "MiniGrid-PutNear-6x6-N2-v1", "BabyAI-MiniBossLevel-v0"]
)
def test_different_missions_are_different_inputs(env_id):
    env = make_task(env_id)
    codes = {}
    for seed in range(150):
        code = env.reset(seed=seed)[0]["mission"].tobytes()
        codes[env.unwrapped.mission] = code
    assert len(set(codes.values())) == len(codes) > 25


def test_the_longest_mission_fits_and_an_unknown_word_is_refused():
    both = " and ".join(["put a red key on your left next to the box in front of you"] * 2)
    assert encode_mission(f"{both} after you {both}").any(axis=1).all()
    with pytest.raises(UsageError, match="'orange'"):
        encode_mission("go to the orange ball")
