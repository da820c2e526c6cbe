"""Sequences of images with their keypoints, on disk: numbered shards, and an index that is written last."""

import hashlib
import json
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcrl.robot.config import RobotConfig
from hpcrl.runtime import seeds
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.memory import require_memory
from hpcrl.runtime.store import storage

INDEX = "dataset.h5"
SHARDS, SHARD_BYTES = 32, 2**26  # Few, since each costs a new simulation, but more if they are large.


@dataclass(frozen=True)
class Sequences:
    images: NDArray[np.uint8]  # [sequences, frames, 3, height, width]
    keypoints: NDArray[np.float32]  # [sequences, frames, keypoints, 2]


@dataclass(frozen=True)
class Dataset:
    directory: Path
    settings: dict[str, Any]  # All that decides its content.
    identity: str  # A hash of those, which each of its files holds.
    keypoint_names: list[str]
    splits: dict[str, NDArray[np.int64]]  # The sequences of train, validation and test.

    @classmethod
    def planned(cls, directory: Path, config: RobotConfig, keypoint_names: list[str]) -> "Dataset":
        settings = config.model_dump(mode="json", include={"env", "camera", "keypoints", "dataset"})
        del settings["env"]["drop"], settings["env"]["masks"]  # They have no bearing on the images.
        settings |= {"seed": config.run.seed, "seed_streams": True}
        identity = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()
        return cls(directory, settings, identity, keypoint_names, {}).split_by_episode()

    @classmethod
    def open(cls, name: str, *, by_episode: bool = True) -> "Dataset":
        """Without `by_episode` it has the splits of its index."""
        directory = Path(name).expanduser()
        tree = storage.read(directory / INDEX) if (directory / INDEX).exists() else {}
        if "splits" not in tree:
            raise UsageError(
                f"dataset.dir={name} holds no finished dataset. Record one with: hpcrl robot "
                f"collect {name} [FILE.yaml ...] [key=value ...]"
            )
        settings = json.loads(tree["settings"])
        dataset = cls(directory, settings, tree["identity"], tree["keypoint_names"], tree["splits"])
        return dataset.split_by_episode() if by_episode else dataset

    def split_by_episode(self) -> "Dataset":
        """Return the dataset with whole shards dealt to its splits, since no episode spans two shards."""
        return replace(self, splits=_deal(self.shards, self.settings["seed"]))

    def episode_seed(self, episode: int) -> int:
        seed = self.settings["seed"]
        if self.settings["seed_streams"]:
            return int(seeds.stream(seed, "episode", episode).integers(2**31))
        return seed + episode

    @property
    def sequence_shape(self) -> tuple[int, ...]:
        camera = self.settings["camera"]
        return self.settings["dataset"]["frames"], 3, camera["height"], camera["width"]

    @property
    def shards(self) -> list[range]:
        """The sequences of each. They do not depend on the number of ranks."""
        count = self.settings["dataset"]["sequences"]
        size = max(1, min(SHARD_BYTES // math.prod(self.sequence_shape), math.ceil(count / SHARDS)))
        return [range(first, min(first + size, count)) for first in range(0, count, size)]

    def shard_path(self, shard: int) -> Path:
        return self.directory / f"{shard:06d}.h5"

    def write_shard(self, shard: int, sequences: Sequences) -> None:
        storage.write(self.shard_path(shard), "robot", {"identity": self.identity, **vars(sequences)})

    def write_index(self) -> None:
        tree = {
            "settings": json.dumps(self.settings),
            "keypoint_names": self.keypoint_names,
            "splits": self.splits,
        }
        storage.write(self.directory / INDEX, "robot", {"identity": self.identity, **tree})

    def require_room_for(self, sequences: int) -> None:
        """Refuse to hold this many sequences on one node."""
        needed = sequences * math.prod(self.sequence_shape)
        require_memory(needed, f"a node's share of {self.directory}", shared=True)

    def read(self, numbers: NDArray[np.int64]) -> Sequences:
        """Return these sequences. Only the shards that hold them are opened."""
        shape, size = self.sequence_shape, len(self.shards[0])
        self.require_room_for(len(numbers))
        images = np.empty((len(numbers), *shape), np.uint8)
        keypoints = np.empty((len(numbers), shape[0], len(self.keypoint_names), 2), np.float32)
        for shard in np.unique(numbers // size).tolist():
            tree, held = storage.read(self.shard_path(shard)), numbers // size == shard
            if tree.get("identity") != self.identity:
                raise UsageError(
                    f"{self.shard_path(shard)} is from another dataset. Delete it, and collect again."
                )
            rows = numbers[held] % size
            images[held], keypoints[held] = tree["images"][rows], tree["keypoints"][rows]
        return Sequences(images, keypoints)


def _deal(groups: list[range], seed: int) -> dict[str, NDArray[np.int64]]:
    """Shuffle groups of sequences, and give half of them to training and a quarter to each other split."""
    count = len(groups)
    order = seeds.stream(seed, "split").permutation(count)
    parts = np.split(order, [count - 2 * (count // 4), count - count // 4])
    sequences = [np.concatenate([groups[group] for group in part]) for part in parts]
    return dict(zip(("train", "validation", "test"), sequences, strict=True))
