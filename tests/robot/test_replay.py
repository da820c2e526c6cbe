"""Hindsight replay. In `walk`, a goal's two numbers are the episode and the step that it is from."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Box

from hpcrl.envs.spaces import Spaces
from hpcrl.rl import replay as window
from hpcrl.robot.learning.replay import Replay, relabel
from hpcrl.robot.roles.protocol import Transitions
from hpcrl.robot.tasks.construction import make_env, spaces_of
from hpcrl.robot.tasks.goals import goals_of
from hpcrl.robot.tasks.point_shift import PointShift
from hpcrl.runtime.store import storage
from hpcrl.runtime.store.checkpoints import Chunks
from tests.robot.tasks import POINT, configured

REAL_GOAL = -7


def goals_in(env, config):
    return goals_of(env, config, spaces_of(env, config))


def point_goals(*words):
    config = configured(f"env.id={POINT}", *words)
    return goals_in(make_env(config, None), config)


def point_replay(capacity, goals=None, shift=None):
    return Replay(capacity, Spaces(Box(0, 1, (6,)), Box(0, 1, (2,))), goals or point_goals(), shift)


def walk(episodes, rng, lengths):
    """Yield one environment's steps for ever, and note how long each episode has been so far."""
    for episode in episodes:
        length, terminal = rng.integers(1, 12), rng.random() < 0.5
        for age in range(length):
            lengths[episode], last = age + 1, age + 1 == length
            now, later = ([episode, t, REAL_GOAL, REAL_GOAL, episode, t] for t in (age, age + 1))
            yield now, [0, 0], -1, later, last and terminal, last and not terminal, age, later[:2]


def feed(replay, episodes, rng, lengths, messages):
    """Two collectors of two environments each send five steps at a time, in any order."""
    collectors = [[walk(episodes, rng, lengths) for _ in range(2)] for _ in range(2)]
    for index in rng.integers(2, size=messages).tolist():
        steps = [[next(env) for env in collectors[index]] for _ in range(5)]
        columns = (np.array([[step[field] for step in row] for row in steps]) for field in range(8))
        replay.add(Transitions(index, *columns))


def check_goals(replay, lengths, rng):
    """Return the (episode, step, goal's step) of the relabelled rows."""
    batches = replay.sample(100, 200, 160, rng)
    now, later = (parts[0].reshape(-1, 6) for parts in batches[:2])
    rewards, terminated = batches.rewards.ravel(), batches.terminated.ravel()
    new = np.arange(len(now)) % 200 < 160
    assert (now[:, 2:4] == later[:, 2:4]).all() and (now[~new, 2:4] == REAL_GOAL).all()
    episode, step, goal_episode, goal_step = now[new, :4].astype(int).T
    assert (goal_episode == episode).all() and (goal_step > step).all()
    assert (goal_step <= [lengths[number] for number in episode]).all()
    assert (terminated[new] == (goal_step == step + 1)).all()
    assert (rewards[new] == (goal_step == step + 1) - 1).all() and (rewards[~new] == -1).all()
    return set(zip(episode.tolist(), step.tolist(), goal_step.tolist(), strict=True))


@pytest.mark.parametrize("capacity", [7, 50, 1000])
def test_no_goal_crosses_the_end_of_an_episode_and_every_later_step_can_be_one(capacity):
    replay, rng, lengths = point_replay(capacity), np.random.default_rng(0), {}
    feed(replay, itertools.count(), rng, lengths, messages=12)
    drawn = check_goals(replay, lengths, rng)
    stored = replay.sample(1, 20_000, 0, rng).observations[0][0, :, :2].astype(int)
    assert len(stored := np.unique(stored, axis=0).tolist()) == len(replay)
    assert drawn == {(e, step, later + 1) for e, step in stored for later in range(step, lengths[e])}


@pytest.mark.parametrize("capacity", [60, 1000])
def test_no_goal_crosses_a_resume_and_interrupted_episodes_are_kept(tmp_path, capacity):
    rng, lengths, episodes, state = np.random.default_rng(1), {}, itertools.count(), None
    for serial in (1, 2, 3):
        replay, chunks = point_replay(capacity), Chunks(tmp_path, "robot", "trainer0")
        if state:
            replay.restore(chunks, state)
            assert state["unfinished"] and len(replay) == min(capacity, sum(lengths.values()))
            check_goals(replay, lengths, rng)
        feed(replay, episodes, rng, lengths, messages=8)
        check_goals(replay, lengths, rng)
        chunks.begin(serial)
        storage.write(tmp_path / "state.h5", "robot", replay.state(chunks))
        state = storage.read(tmp_path / "state.h5")


@pytest.mark.parametrize("lost", [0, 3, -1])
def test_no_goal_comes_from_beyond_a_lost_chunk(tmp_path, monkeypatch, lost):
    monkeypatch.setattr(window, "CHUNK_BYTES", 1000)  # So that chunks end in the middle of episodes.
    rng, lengths, chunks = np.random.default_rng(1), {}, Chunks(tmp_path, "robot", "trainer0")
    replay = point_replay(1000)
    feed(replay, itertools.count(), rng, lengths, messages=12)
    state = replay.state(chunks)
    (tmp_path / "replay" / state["chunks"][lost]).unlink()
    for serial in (1, 2):  # The second resume knows nothing of the loss.
        replay = point_replay(1000)
        replay.restore(chunks, state)
        assert 0 < sum(lengths.values()) - len(replay) < 20
        check_goals(replay, lengths, rng)
        chunks.begin(serial)
        state = replay.state(chunks)


def test_worked_relabelling():
    rows = {
        "achieved_goals": np.array([[0], [0.10], [0.13]]),
        "ages": np.arange(3),
        "rewards": np.full(3, 9.0),
    }
    rows |= {
        "observations": np.zeros((3, 3)),
        "next_observations": np.zeros((3, 3)),
        "terminated": np.zeros(3, bool),
    }
    relabel(rows, np.arange(3), np.full((3, 1), 0.13), point_goals("env.options={size: 1}"))
    assert rows["rewards"].tolist() == [-1, 0, 0] and rows["terminated"].tolist() == [False, True, True]


@pytest.mark.parametrize("env_id", [POINT, "PandaPush-v3"])
def test_relabelled_stacks_are_what_the_task_would_have_shown_with_that_goal(env_id):
    if env_id != POINT:
        pytest.importorskip("panda_gym")
    config = configured(f"env.id={env_id}", "observation.frames=3")

    def play(goal):
        env = make_env(config, None)
        if goal is not None and env_id == POINT:
            observe = env.unwrapped._observe
            env.unwrapped._observe = lambda: observe() | {"desired_goal": goal}
        elif goal is not None:
            env.unwrapped.task.get_goal = lambda: goal
        seen = [env.reset(seed=1)[0], *(env.step(env.action_space.high)[0] for _ in range(4))]
        return Spaces.of(env).encode(seen), goals_in(env, config)

    seen, goals = play(None)
    goal = np.arange(5, 5 + goals.size, dtype=np.float32)
    rows = {"observations": seen[:-1].copy(), "next_observations": seen[1:].copy(), "ages": np.arange(4)}
    rows |= {
        "achieved_goals": np.zeros((4, len(goal))),
        "rewards": np.zeros(4),
        "terminated": np.ones(4, bool),
    }
    relabel(rows, np.arange(4), np.tile(goal, (4, 1)), goals)

    expected, _ = play(goal)
    np.testing.assert_array_equal(rows["observations"], expected[:-1])
    np.testing.assert_array_equal(rows["next_observations"], expected[1:])
    assert rows["rewards"].tolist() == [-1] * 4 and not rows["terminated"].any()


@pytest.mark.parametrize("words", [["observation.immeasurable=false"], ["observation.frames=3"]])
def test_relabelled_keypoints_are_what_the_camera_would_have_shown_with_that_goal(words):
    pytest.importorskip("panda_gym")
    camera = "observation.keypoints=true", "camera.marker=plate", "sac.hindsight=true"
    config = configured("env.id=PandaPush-v3", *camera, *words)

    def play(goal):
        env = make_env(config, None)
        env.unwrapped.task._sample_goal = lambda: goal
        seen = [env.reset(seed=1)[0], *(env.step(env.action_space.high)[0] for _ in range(4))]
        return Spaces.of(env).encode(seen)

    old, new = np.array([[0.15, 0.15, 0.02], [-0.15, 0.1, 0.02]], np.float32)
    seen, expected, env = play(old), play(new), make_env(config, None)
    rows = {"observations": seen[:-1].copy(), "next_observations": seen[1:].copy(), "ages": np.arange(4)}
    rows |= {"achieved_goals": np.zeros((4, 3)), "desired_goals": np.tile(old, (4, 1))}
    rows |= {"rewards": np.zeros(4), "terminated": np.ones(4, bool)}
    relabel(rows, np.arange(4), np.tile(new, (4, 1)), goals_in(env, config), PointShift.measure(env))

    assert np.abs(seen - expected).max() > 0.5
    np.testing.assert_allclose(rows["observations"], expected[:-1], atol=0.01)
    np.testing.assert_allclose(rows["next_observations"], expected[1:], atol=0.01)


def test_with_a_camera_the_critics_get_the_true_positions_and_the_goal_that_the_points_show():
    goals = replace(point_goals(), columns=None, point_columns=np.array([[2, 3]]))
    shift = PointShift(np.zeros(2, np.float32), 2.0, np.eye(5, 2, dtype=np.float32))  # Points are the goal.
    replay, rng = point_replay(100, goals, shift), np.random.default_rng(0)
    steps = walk(range(10), rng, {})
    columns = [np.array(field)[:, None] for field in zip(*itertools.islice(steps, 30), strict=True)]
    replay.add(Transitions(0, *columns, columns[0][..., 2:4], columns[0][..., :2]))
    batches = replay.sample(1, 200, 160, rng)
    assert (batches.observations[0][0, :160, 2:4] != REAL_GOAL).all()
    for after, (seen,) in enumerate(batches[:2]):
        np.testing.assert_allclose(2 * batches.privileged[:, :, after], seen[..., :4])
