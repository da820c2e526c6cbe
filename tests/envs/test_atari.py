import numpy as np
import pytest

from hpcrl.envs import atari, construction
from hpcrl.envs.atari.lives import EpisodicLife
from hpcrl.envs.atari.seeded import AreaResize, SeededAtari
from hpcrl.envs.atari.vector import AtariGame, make_emulators
from hpcrl.runtime.errors import UsageError

ale_py = pytest.importorskip("ale_py")


def test_every_form_of_id_names_its_rom():
    ids = "ALE/BeamRider-v5", "ale_py:ALE/BeamRider-v5", "BeamRiderNoFrameskip-v4", "CartPole-v1"
    assert [construction.atari_game(env_id) for env_id in ids] == ["beam_rider"] * 3 + [None]


def test_rewards_are_the_emulators_own():
    """Holding FIRE in Space Invaders scores 5 or more for each hit, which clipping would turn into 1."""
    emulator = ale_py.ALEInterface()
    emulator.setFloat("repeat_action_probability", 0.0)
    emulator.loadROM(ale_py.roms.get_rom_path("space_invaders"))
    expected = sum(emulator.act(ale_py.Action.FIRE) for _ in range(4 * 150))
    games = construction.make_vector_env("ALE/SpaceInvaders-v5", 1, noop_max=0, sticky_actions=0)
    games.reset(seed=0)
    rewards = [games.step(np.array([1]))[1][0] for _ in range(150)]
    assert sum(rewards) == expected and max(rewards) >= 5


def test_one_game_is_a_game_of_the_vector_and_ends_at_its_cap():
    env = construction.make_env("ALE/Pong-v5", max_frames=100)
    games = construction.make_vector_env("ALE/Pong-v5", 1, max_frames=100)
    observation, info = env.reset(seed=4)
    np.testing.assert_array_equal(observation, games.reset(seed=4)[0][0])
    truncated = False
    while not truncated:
        assert info["episode_frame_number"] < 100 + 30  # The no-ops at the start are not counted.
        observation, _, _, truncated, info = env.step(2)
        np.testing.assert_array_equal(observation, games.step(np.array([2]))[0][0])
    assert env.observation_space.contains(observation) and observation.shape == atari.OBSERVATION_SHAPE


def test_a_game_for_two_players_is_refused():
    with pytest.raises(UsageError, match="cannot play combat"):
        make_emulators("combat", 1)


def test_with_episodic_life_every_life_is_played_and_only_a_learner_sees_the_ends():
    """Breakout has five lives. FIRE serves the ball, and a paddle that stays still soon misses it."""
    game = construction.make_env("ALE/Breakout-v5", episodic_life=True)
    for env, expected in (game, [0]), (EpisodicLife(game), [4, 3, 2, 1, 0]):
        lives = []
        env.reset(seed=0)
        while lives[-1:] != [0]:
            _, _, terminated, _, info = env.step(1)
            if terminated:
                lives.append(info["lives"])
                env.reset()
        assert lives == expected


@pytest.mark.parametrize("height", [210, 214, 250])
def test_resizing_averages_over_areas(height):
    screen = np.random.default_rng(0).integers(256, size=(height, 160), dtype=np.uint8)
    rows = screen.repeat(84, axis=0).reshape(84, height, 160).mean(axis=1)
    expected = rows.repeat(84, axis=1).reshape(84, 84, 160).mean(axis=2)
    assert np.abs(AreaResize(height, 160)(screen) - expected).max() <= 0.5001


def test_atari_is_the_game_that_ale_py_preprocesses():
    theirs, ours = AtariGame("space_invaders"), SeededAtari("space_invaders", max_steps=200)
    noops = theirs.reset(seed=1)[1]["episode_frame_number"]
    ours.reset(seed=next(s for s in range(999) if np.random.default_rng(s).integers(1, 31) == noops))
    score = 0
    for step, action in enumerate(np.random.default_rng(0).integers(6, size=200), 1):
        (observation, reward, _, truncated, info), expected = ours.step(action), theirs.step(action)
        assert np.abs(observation.astype(int) - expected[0]).max() <= 1  # A half may round either way.
        assert (reward, info, truncated) == (expected[1], expected[4], step == 200)
        score += reward
    assert score >= 5


@pytest.mark.parametrize("game", ["pong", "beam_rider", "enduro"])
def test_an_atari_episode_does_not_depend_on_the_one_before(game):
    env = SeededAtari(game, max_steps=1000)

    def play(seed, steps):
        actions = np.random.default_rng(seed).integers(env.action_space.n, size=steps)
        return np.stack([env.reset(seed=seed)[0], *(env.step(action)[0] for action in actions)])

    first, other = play(1, 60), play(2, 150)
    np.testing.assert_array_equal(play(1, 60), first)
    assert (other[:61] != first).any()
