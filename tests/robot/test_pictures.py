"""SAC with pictures: their replay, and the encoders that learn from them."""

import itertools

import numpy as np
import pytest
import torch

from hpcrl.rl import replay as window
from hpcrl.robot.learning.replay import Replay
from hpcrl.robot.roles.protocol import Transitions
from hpcrl.robot.tasks.construction import make_env, spaces_of
from hpcrl.robot.tasks.goals import goals_of
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.store import storage
from hpcrl.runtime.store.checkpoints import Chunks
from hpcrl.runtime.store.models import read_model
from tests import launch
from tests.robot.models import assert_exports_its_actions, score
from tests.robot.tasks import configured, resolved, train

SEEN = "env.id=tests.robot.tasks:SeenPoint-v0"
BOTH = "env.id=tests.tasks:PictureAndVector-v0", "env.options.continuous=true"


class Played:
    """Real stacked observations, which it remembers by their step's action."""

    def __init__(self, frames, has_goals):
        self._config = configured(SEEN, f"observation.frames={frames}")
        self._env = env = make_env(self._config, None)
        self.spaces, self.steps, self._seeds = spaces_of(env, self._config), {}, itertools.count()
        self.goals = goals_of(env, self._config, self.spaces) if has_goals else None

    def replay(self, capacity):
        frames = self._config.observation.frames
        return Replay(capacity, self.spaces, self.goals, frames=frames, axes=getattr(self._env, "axes", None))

    def feed(self, replay, rng, messages):
        """Two collectors of two environments each send three steps at a time, in any order."""
        collectors = [[self._walk(rng) for _ in range(2)] for _ in range(2)]
        for index in rng.integers(2, size=messages).tolist():
            steps = [[next(env) for env in collectors[index]] for _ in range(3)]
            columns = (np.array([[step[field] for step in row] for row in steps]) for field in range(8))
            replay.add(Transitions(index, *columns))

    def check(self, replay, rng):
        """Return how many different steps a large sample has, once each is known to be as it was played."""
        batches = replay.sample(1, 600, 0, rng)
        for row, action in enumerate(batches.actions[0]):
            sampled = [part[0, row] for part in (*batches.observations, *batches.next_observations)]
            assert all(map(np.array_equal, sampled, self.steps[action.tobytes()]))
        return len(np.unique(batches.actions[0], axis=0))

    def _walk(self, rng):
        env = make_env(self._config, None)
        for seed in self._seeds:
            now = self.spaces.encode([env.reset(seed=seed)[0]])[0]
            for age in itertools.count():
                action = rng.uniform(-0.2, 0.2, 2).astype(np.float32)
                seen, reward, terminated, truncated, info = env.step(action)
                later = self.spaces.encode([seen])[0]
                self.steps[action.tobytes()] = [*self.spaces.split(now), *self.spaces.split(later)]
                yield now, action, reward, later, terminated, truncated, age, info["achieved_goal"]
                now = later
                if terminated or truncated:
                    break


@pytest.mark.parametrize("has_goals", [False, True])
@pytest.mark.parametrize("frames", [1, 3])
def test_each_frame_is_stored_once_and_every_step_comes_back_as_it_was(frames, has_goals, tmp_path):
    played, rng, chunks = Played(frames, has_goals), np.random.default_rng(0), Chunks(tmp_path, "robot", "t")
    replay = played.replay(1000)
    played.feed(replay, rng, messages=8)
    state, restored = replay.state(chunks), played.replay(1000)
    restored.restore(chunks, state)
    assert played.check(restored, rng) == len(played.steps) == 48
    rows = storage.read(tmp_path / "replay" / state["chunks"][0])["rows"]
    assert (rows["frames0"].shape[1:], rows["frames1"].shape[1:]) in [
        ((33, 34), (20, 20, 3)),
        ((1, 33, 34), (20, 20, 3)),
    ]
    assert rows["frames1"].dtype == np.uint8 and len(np.unique(rows["frames1"], axis=0)) == len(
        rows["rewards"]
    )


@pytest.mark.parametrize("has_goals", [False, True])
def test_no_step_is_sampled_whose_frames_were_dropped_or_lost(has_goals, tmp_path, monkeypatch):
    monkeypatch.setattr(window, "CHUNK_BYTES", 60_000)  # Ten rows.
    played, rng, chunks = Played(3, has_goals), np.random.default_rng(0), Chunks(tmp_path, "robot", "t")
    replay = played.replay(60)
    played.feed(replay, rng, messages=20)
    whole = played.check(replay, rng)
    state = replay.state(chunks)
    (tmp_path / "replay" / state["chunks"][2]).unlink()
    for serial in (1, 2):  # The second resume knows nothing of the loss.
        replay = played.replay(60)
        replay.restore(chunks, state)
        assert 15 < played.check(replay, rng) <= whole + 5
        chunks.begin(serial)
        state = replay.state(chunks)
    played.feed(replay, rng, messages=4)
    played.check(replay, rng)


def test_hindsight_finds_the_goal_beside_pictures():
    played, rng = Played(1, has_goals=True), np.random.default_rng(0)
    replay = played.replay(1000)
    played.feed(replay, rng, messages=8)
    batches = replay.sample(1, 200, 200, rng)
    achieved, desired, place = np.split(batches.next_observations[0][0], 3, 1)
    assert (achieved == place).all() and 0.1 < batches.terminated.mean() < 0.9
    assert (batches.terminated[0] == (np.linalg.norm(achieved - desired, axis=1) < 0.05)).all()


def test_the_default_replay_of_large_pictures_fits_in_2_gib():
    assert resolved(*BOTH, "env.options.size=256").sac.buffer == 2**31 // (256 * 256 * 3 + 8)


@pytest.mark.slow
def test_the_defaults_solve_a_task_that_needs_a_picture_and_a_vector(tmp_path, capsys):
    """Either alone can score no more than 5."""
    assert score(train(tmp_path, *BOTH, "run.steps=2500"), capsys)["score"] > 9.5


class Means(torch.nn.Module):
    def __init__(self, observations, actions):
        super().__init__()
        self.layer = torch.nn.Linear(observations["vector"].shape[0] + 3, 5)

    def forward(self, observations):
        colours = observations["camera"].float().mean((1, 2))[:, :3] / 255
        return self.layer(torch.cat([observations["vector"], colours], 1))


@pytest.mark.parametrize(
    ("name", "weight"),
    [("auto", "encoder.parts.1.1.weight"), ("tests.robot.test_pictures:Means", "encoder.layer.weight")],
)
def test_an_encoder_learns_resumes_and_is_exported(name, weight, tmp_path):
    words = (
        SEEN,
        f"model.name={name}",
        "observation.frames=2",
        "sac.batch=8",
        "sac.warm_up=40",
        "collector.envs=1",
    )
    for steps in (60, 80):
        run = train(tmp_path / "run", *words, f"run.steps={steps}")
    before, after = (read_model(path).model["weights"][weight] for path in launch.checkpoints(run))
    assert (before != after).any()
    assert_exports_its_actions(run, tmp_path)


@pytest.mark.parametrize(
    ("name", "named"),
    [
        ("tests.robot.test_ppo:Linear", "fails on the observations"),
        ("torch.nn:Identity", r"features \[N, F\]"),
    ],
)
def test_an_encoder_that_does_not_fit_is_refused(name, named, tmp_path):
    with pytest.raises(UsageError, match=named):
        train(tmp_path, *BOTH, f"model.name={name}")
