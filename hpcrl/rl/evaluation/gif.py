"""The video of one episode that `eval eval.gif=FILE` saves."""

import contextlib
import ctypes.util
import io
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcrl.runtime.comm.group import Group, on_one_rank
from hpcrl.runtime.errors import UsageError, close_or_warn, say
from hpcrl.runtime.store.files import output_path, write_output

if TYPE_CHECKING:
    import gymnasium
    from PIL.Image import Image

MAX_FRAMES = 600  # Pillow holds them all in memory.
MAX_FPS = 25  # Viewers play faster GIFs at a speed of their own.
SHORTEST_SIDE, LONGEST_SIDE = 240, 640
LAST_FRAME_MILLISECONDS = 1000


class Video(NamedTuple):
    frames: Iterable[NDArray[np.uint8]]  # [height, width, 3]
    fps: float
    close: Callable[[], None] = lambda: None


def save_gif(world: Group, name: str | None, make_video: Callable[[], Video]) -> None:
    """Every rank calls this, and the first does the work, if there is a name."""
    if name:
        on_one_rank(world, 0, lambda: _write(output_path(name, ".gif"), make_video), doing="saving the GIF")


def record_episode(agent: Any, seed: int, max_steps: int | None = None) -> Video:
    """Return one episode at its natural speed. The agent's `make_env` is given render_mode='rgb_array'."""
    env = drawing_env(agent.make_env)

    def steps() -> Iterator[None]:
        observation, _ = env.reset(seed=seed)
        agent.reset()
        yield None
        for step in itertools.count(1):
            observation, _, terminated, truncated, _ = env.step(agent.act(observation))
            yield None
            if terminated or truncated or step == max_steps:
                return

    return video_of(env, steps())


def drawing_env(make_env: Callable[..., Any]) -> Any:
    """Return an environment that draws without a screen."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")  # It would go to standard output.
    for device in ("SDL_AUDIODRIVER", "SDL_VIDEODRIVER"):
        os.environ.setdefault(device, "dummy")
    if not os.environ.get("DISPLAY") and ctypes.util.find_library("EGL"):
        os.environ.setdefault("MUJOCO_GL", "egl")
    try:
        return make_env(render_mode="rgb_array")
    except TypeError as error:
        raise _cannot_draw(error) from error


def video_of(env: Any, steps: Iterable[Any]) -> Video:
    """Return the video of an episode that yields after its reset and after each step."""
    fps = getattr(env, "metadata", {}).get("render_fps") or MAX_FPS
    stride = math.ceil(fps / MAX_FPS)

    def frames() -> Iterator[NDArray[np.uint8]]:
        step = 0
        for step, _ in enumerate(steps):
            if step % stride == 0:
                yield _render(env)
        if step % stride:
            yield _render(env)

    return Video(frames(), fps / stride, lambda: close_or_warn(env))


def _render(env: "gymnasium.Env[Any, Any]") -> NDArray[np.uint8]:
    try:
        frame: Any = env.render()
    except Exception as error:  # Each graphics library has errors of its own.
        raise _cannot_draw(error) from error
    if np.ndim(frame) != 3:
        raise _cannot_draw("its render() returns no picture")
    return np.asarray(frame, np.uint8)


def _cannot_draw(reason: object) -> UsageError:
    text = str(reason).partition(" was raised from")[0].strip().rstrip(".") or type(reason).__name__
    return UsageError(
        f"eval.gif needs an environment that draws with render_mode='rgb_array', and this one does not "
        f"({text}). Mend that, or leave eval.gif out."
    )


def _write(path: Path, make_video: Callable[[], Video]) -> None:
    with contextlib.closing(make_video()) as video:
        images = [_image(frame) for frame in itertools.islice(video.frames, MAX_FRAMES + 1)]
    cut, images = len(images) > MAX_FRAMES, images[:MAX_FRAMES]
    durations = [round(100 / video.fps) * 10] * (len(images) - 1) + [LAST_FRAME_MILLISECONDS]
    data = io.BytesIO()
    images[0].save(data, "GIF", save_all=True, append_images=images[1:], duration=durations, loop=0)
    write_output(path, data.getvalue())
    say(f"Wrote {path}: {'the first ' if cut else ''}{len(images)} frames.")


def _image(frame: NDArray[np.uint8]) -> "Image":
    from PIL import Image

    image = Image.fromarray(frame).convert("RGB")
    zoom = math.ceil(SHORTEST_SIDE / min(image.size))
    image = image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return image.quantize(method=Image.Quantize.FASTOCTREE)
