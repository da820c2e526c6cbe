import gymnasium
import numpy as np
import pytest
from PIL import Image, ImageSequence

from hpcrl.rl.evaluation import gif
from hpcrl.runtime.comm.group import Group
from hpcrl.runtime.errors import UsageError


class Dial(gymnasium.Env):
    """Draws the sum of the actions so far as its red, and ends when that reaches 200."""

    metadata = {"render_fps": 50}  # noqa: RUF012

    def __init__(self, render_mode):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        self.total = seed
        return self.total, {}

    def step(self, action):
        self.total += action
        return self.total, 0.0, self.total >= 200, False, {}

    def render(self):
        return np.full((30, 40, 3), (self.total, 0, 0), np.uint8)


class Blind(Dial):
    def render(self):
        return None


class Steady:
    def __init__(self, make_env):
        self.make_env = make_env

    def reset(self):
        self.action = 30

    def act(self, observation):
        return self.action


def video(path, make_env, max_steps=None):
    gif.save_gif(Group(), str(path), lambda: gif.record_episode(Steady(make_env), 5, max_steps))
    with Image.open(path) as image:
        frames = [frame.copy() for frame in ImageSequence.Iterator(image)]
    return [frame.convert("RGB").getpixel((0, 0))[0] for frame in frames], frames


def test_a_video_has_the_natural_speed_and_ends_on_the_last_step(tmp_path):
    reds, frames = video(tmp_path / "a.gif", Dial)
    assert reds == [5, 65, 125, 185, 215]
    assert (frames[0].info["duration"], frames[0].size) == (40, (320, 240))


def test_a_video_ends_at_either_limit(tmp_path, monkeypatch):
    assert video(tmp_path / "a.gif", Dial, max_steps=3)[0] == [5, 65, 95]
    monkeypatch.setattr(gif, "MAX_FRAMES", 2)
    assert video(tmp_path / "a.gif", Dial)[0] == [5, 65]


@pytest.mark.parametrize(
    ("name", "make_env", "complaint"),
    [("a.gif", Blind, "no picture"), ("a.gif", gymnasium.Env, "rgb_array"), ("a.h5", Dial, r"end in \.gif")],
)
def test_what_cannot_be_recorded_is_refused(tmp_path, name, make_env, complaint):
    with pytest.raises(UsageError, match=complaint):
        video(tmp_path / name, make_env)
    assert not list(tmp_path.iterdir())
