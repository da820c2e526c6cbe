"""An autoencoder's dataset that needs no simulator."""

import numpy as np

from hpcrl.robot.autoencoder.dataset import Dataset, Sequences
from hpcrl.robot.config import CameraSettings, DatasetSettings, RobotConfig


def write_moving_squares(directory, side=32):
    config = RobotConfig(
        camera=CameraSettings(width=side, height=side), dataset=DatasetSettings(sequences=12, frames=4)
    )
    directory.mkdir()
    dataset, rng = Dataset.planned(directory, config, ["object"]), np.random.default_rng(0)
    for number, shard in enumerate(dataset.shards):
        corners = rng.integers(side - 8, size=(len(shard), 1, 2)) + np.arange(4)[:, None]
        images = np.zeros((len(shard), *dataset.sequence_shape), np.uint8)
        for sequence, frame in np.ndindex(corners.shape[:2]):
            x, y = corners[sequence, frame]
            images[sequence, frame, 0, y : y + 4, x : x + 4] = 255
        keypoints = (2 * (corners[:, :, None] + 2) / side - 1).astype(np.float32)
        dataset.write_shard(number, Sequences(images, keypoints))
    dataset.write_index()
