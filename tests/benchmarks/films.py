"""Make the guides' films: python -m tests.benchmarks.films DIRECTORY [APP ...].

DIRECTORY is that of `papers`, with a run of `hpcrl alphazero game.id=connect_four` as runs/connect-four,
and that of `atari_learning DIRECTORY/runs Pong`.
Each film is the start of what `eval.gif` records, made smaller.
"""

import itertools
import sys
import tempfile
from pathlib import Path

from PIL import Image, ImageOps, ImageSequence

from tests import launch

GAMES = [f"eval.task=MinAtar/{name}-v1" for name in ("Breakout", "Freeway", "SpaceInvaders")]
# The run, the height, the most frames, and the words for each episode. Those stand side by side.
FILMS = {
    "actor_critic": ("Pong", 168, 200, ["eval.episodes=1 eval.max_steps=200"]),
    "unizero": ("minatar", 160, 150, [f"eval.episodes=1 eval.max_steps=150 {game}" for game in GAMES]),
    "robot": ("push-feature-points", 200, 50, [f"eval.episodes=1 run.seed={seed}" for seed in range(3)]),
    "ncnes": ("trap/seed-0_diversity-0.1", 240, 41, ["eval.episodes=1"]),
    "gomoku": (launch.ROOT / "tests/gomoku/trained.h5", 280, 100, ["games=2 opponents=[classical:100]"]),
    "alphazero": ("connect-four", 240, 100, ["games=2 opponents=[rollout:100]"]),
}


def record(app, run, words, height, most):
    """Return the frames of one episode, with their milliseconds."""
    with tempfile.TemporaryDirectory() as directory:
        launch.run(f"hpcrl.{app}", "eval", run, f"eval.gif={directory}/film.gif", *words.split())
        with Image.open(f"{directory}/film.gif") as film:
            size = round(film.width * height / film.height), height
            return [
                (frame.convert("RGB").resize(size, Image.Resampling.BOX), frame.info["duration"])
                for frame in itertools.islice(ImageSequence.Iterator(film), most)
            ]


def side_by_side(images):
    images = [ImageOps.expand(image, 2, "white") for image in images]
    whole = Image.new("RGB", (images[0].width * len(images), images[0].height))
    for place, image in enumerate(images):
        whole.paste(image, (place * image.width, 0))
    return whole


def main(directory, *apps):
    for app in apps or FILMS:
        run, height, most, episodes = FILMS[app]
        films = [
            record(app, Path(directory, "runs", run).absolute(), words, height, most) for words in episodes
        ]
        longest = max(films, key=len)
        frames = [
            side_by_side([film[min(n, len(film) - 1)][0] for film in films]) for n in range(len(longest))
        ]
        palette = side_by_side(frames[::10]).quantize(32, Image.Quantize.FASTOCTREE)
        frames = [frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames]
        path = launch.ROOT / "docs/images" / f"{app.replace('_', '-')}.gif"
        durations = [max(milliseconds, 80) for _, milliseconds in longest]
        frames[0].save(path, save_all=True, append_images=frames[1:], duration=durations, loop=0)
        print(f"{path.name}: {len(frames)} frames, {path.stat().st_size // 1000} kB")


if __name__ == "__main__":
    main(*sys.argv[1:])
