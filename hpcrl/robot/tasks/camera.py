"""A pinhole camera: where points fall in its image, and the image itself."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hpcrl.robot.config import CameraSettings

FIELD_OF_VIEW = 60.0  # Degrees, from top to bottom.
NEAREST, FARTHEST = 0.1, 100.0


class Camera:
    def __init__(self, settings: CameraSettings) -> None:
        self._settings = settings
        yaw, pitch = math.radians(settings.yaw), math.radians(settings.pitch)
        forward = np.array(
            [-math.sin(yaw) * math.cos(pitch), math.cos(yaw) * math.cos(pitch), math.sin(pitch)]
        )
        right = np.array([math.cos(yaw), math.sin(yaw), 0.0])
        half_height = math.tan(math.radians(FIELD_OF_VIEW / 2))
        half_width = half_height * settings.width / settings.height
        self._position = np.array(settings.target) - settings.distance * forward
        self._axes = np.stack([right / half_width, np.cross(forward, right) / half_height, forward], axis=1)

    def project(self, points: ArrayLike) -> NDArray[np.float32]:
        """Project points [N, 3] to [N, 2] as (x, y). The image spans -1 to 1, with y downwards."""
        seen = (np.asarray(points) - self._position) @ self._axes
        return (seen[:, :2] / seen[:, 2:]).astype(np.float32)

    def render(self, client: Any) -> NDArray[np.uint8]:
        """Render a pybullet client's scene as [3, height, width], without shadows or a segmentation mask."""
        settings, factor = self._settings, self._settings.antialias
        view = client.computeViewMatrixFromYawPitchRoll(
            settings.target, settings.distance, settings.yaw, settings.pitch, 0, 2
        )
        lens = client.computeProjectionMatrixFOV(
            FIELD_OF_VIEW, settings.width / settings.height, NEAREST, FARTHEST
        )
        colours = client.getCameraImage(
            settings.width * factor,
            settings.height * factor,
            view,
            lens,
            shadow=0,
            flags=client.ER_NO_SEGMENTATION_MASK,
            renderer=client.ER_TINY_RENDERER,
        )[2]
        # A pybullet that was built without numpy returns a tuple, which `bytes` reads fastest.
        fine = np.frombuffer(bytes(colours), np.uint8)
        fine = fine.reshape(settings.height, factor, settings.width, factor, 4)
        total = np.full((3, settings.height, settings.width), factor**2 // 2, np.uint16)
        for row, column in np.ndindex(factor, factor):
            total += fine[:, row, :, column, :3].transpose(2, 0, 1)
        return (total // factor**2).astype(np.uint8)
