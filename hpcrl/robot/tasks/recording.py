"""The `collect` command: record images of an arm that moves at random, for an autoencoder to learn from."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hpcrl import migrations
from hpcrl.envs.closing import closing
from hpcrl.rl.evaluation.parallel_map import ParallelMap
from hpcrl.robot.autoencoder.dataset import INDEX, Dataset, Sequences
from hpcrl.robot.config import RobotConfig
from hpcrl.robot.tasks import panda
from hpcrl.robot.tasks.construction import make_env
from hpcrl.runtime import seeds
from hpcrl.runtime.comm.group import on_every_rank, on_one_rank
from hpcrl.runtime.errors import DamagedFile, UsageError, close_or_warn, say
from hpcrl.runtime.memory import require_memory
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.store import storage

MAX_EMPTY_EPISODES = 200


def collect(directory: str, given: Mapping[str, Any]) -> None:
    # The files may be those of the policy that will use the autoencoder, which does not exist yet.
    relevant = {
        key: value for key, value in given.items() if not key.startswith(("observation.", "sac.", "model."))
    }
    config = resolve.build(RobotConfig, relevant | {"env.max_steps": None})
    ranks = ParallelMap(config.run.model_copy(update={"device": "cpu"}))
    dataset = on_one_rank(
        ranks.world, 0, lambda: _plan(Path(directory).expanduser(), config), doing="planning"
    )

    def record(share: range) -> Iterator[tuple[int, int]]:
        for shard in share:
            if _identity(dataset.shard_path(shard)) == dataset.identity:
                yield shard, 0
            else:
                dataset.write_shard(shard, record_shard(config, shard, dataset))
                yield shard, len(dataset.shards[shard])

    counts = ranks.map(record, len(dataset.shards), "shards")
    on_every_rank(ranks.world, lambda: dataset.write_index() if counts else None, doing="writing the index")
    if counts:
        say(
            f"{directory} holds {config.dataset.sequences:,} sequences, of which {sum(counts):,} are new.\n"
            f"Train on them with: hpcrl robot.autoencoder dataset.dir={directory}"
        )


def record_shard(config: RobotConfig, shard: int, dataset: Dataset) -> Sequences:
    """Record a shard from its own episodes in a new simulation, so any rank records the same bytes."""
    wanted, found, empty_episodes = len(dataset.shards[shard]), [], 0
    with closing(_camera_env(config)) as env:
        for episode in itertools.count(shard + 1, len(dataset.shards)):
            empty_episodes += 1
            for sequence in _record_episode(env, config, dataset.episode_seed(episode)):
                found.append(sequence)
                empty_episodes = 0
                if len(found) == wanted:
                    return Sequences(*map(np.stack, zip(*found, strict=True)))
            if empty_episodes == MAX_EMPTY_EPISODES:
                break
    raise UsageError(f"episodes of {config.env.id} end before a sequence is whole. Lower dataset.frames.")


def _record_episode(env: Any, config: RobotConfig, seed: int) -> Iterator[tuple[Any, ...]]:
    """Yield the images and keypoints of each whole sequence."""
    settings, rng = config.dataset, seeds.stream(seed, "actions")
    env.reset(seed=seed)
    action = rng.uniform(-1, 1, env.action_space.shape)
    frames: list[tuple[Any, Any]] = []
    unseen = rng.integers(settings.gap + 1)
    for steps_left in range(settings.episode_steps, 0, -1):
        if unseen + settings.frames - len(frames) > steps_left:
            return
        action = np.clip(action + rng.standard_normal(action.shape), -1, 1)
        terminated = env.step(action.astype(np.float32))[2]
        if unseen:
            unseen -= 1
        else:
            frames.append((env.scene.image(), env.scene.keypoints()))
        if len(frames) == settings.frames:
            yield tuple(map(np.stack, zip(*frames, strict=True)))
            frames, unseen = [], rng.integers(settings.gap + 1)
        if terminated:
            return


def _camera_env(config: RobotConfig) -> panda.PandaObservation:
    env = make_env(config, None, max_episode_steps=config.dataset.episode_steps)
    if not isinstance(env, panda.PandaObservation):
        close_or_warn(env)
        raise UsageError(f"only panda-gym's tasks have a camera, and env.id={config.env.id} is not one.")
    return env


def _plan(directory: Path, config: RobotConfig) -> Dataset:
    with closing(_camera_env(config)) as env:
        dataset = Dataset.planned(directory, config, env.scene.keypoint_names)
    require_memory(
        4 * len(dataset.shards[0]) * math.prod(dataset.sequence_shape), "a shard of dataset.frames"
    )
    try:
        directory.mkdir(parents=True, exist_ok=True)
        others = [
            path for path in sorted(directory.glob("*.h5")) if path.name == INDEX or path.stem.isdigit()
        ]
    except OSError as error:
        raise UsageError(f"cannot write to {directory}: {error.strerror}. Name another directory.") from error
    found = {_identity(path) for path in others[:1] + others[-1:]} - {None}
    for candidate in (
        dataset,
        *(replace(dataset, **own) for own in migrations.earlier_datasets(dataset.settings)),
    ):
        if found <= {candidate.identity}:
            return candidate
    raise UsageError(f"{directory} holds a dataset with other settings. Name another directory.")


def _identity(path: Path) -> str | None:
    """Return the identity of a file's dataset, or None for a file that is missing or damaged."""
    try:
        return storage.read(path).get("identity", "")
    except DamagedFile:
        return None
