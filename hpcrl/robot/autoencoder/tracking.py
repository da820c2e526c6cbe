"""How well feature points follow keypoints, under three kinds of map from one to the other."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MAPS = ("identity", "scale", "affine")


class Fit(NamedTuple):
    errors: NDArray[np.float64]  # [keypoints]: the mean squared distance, with its best feature point.
    chosen: NDArray[np.intp]  # [keypoints]: which that is.
    mapped: NDArray[np.float64]  # [frames, keypoints, 2]: where the map puts it.


def fit(points: NDArray[Any], keypoints: NDArray[Any], kind: str) -> Fit:
    """Match keypoints [frames, J, 2] with feature points [frames, K, 2], under one of MAPS."""
    keypoints = keypoints.astype(np.float64)
    mapped = np.stack([_mapped(point, keypoints, kind) for point in points.astype(np.float64).swapaxes(0, 1)])
    errors = np.square(mapped - keypoints).sum(3).mean(1)
    chosen = errors.argmin(0)
    return Fit(errors.min(0), chosen, mapped[chosen, :, np.arange(len(chosen))].swapaxes(0, 1))


def threshold(name: str) -> float | None:
    """Return the largest affine error of a tracked keypoint. The arm's other links have none."""
    if name == "link11":
        return 0.1
    return None if name.startswith("link") else 0.015


def tracked(errors: NDArray[np.float64], names: list[str]) -> dict[str, bool]:
    limits = map(threshold, names)
    return {
        name: bool(error <= limit) for name, error, limit in zip(names, errors, limits, strict=True) if limit
    }


def first_frames(frames: int) -> slice:
    """Return the frames of a sequence that open a triple, or all where there are none."""
    return slice(frames - 2 if frames >= 3 else frames)


def _mapped(point: NDArray[np.float64], keypoints: NDArray[np.float64], kind: str) -> NDArray[np.float64]:
    if kind == "identity":
        return np.broadcast_to(point[:, None], keypoints.shape)
    if kind == "affine":
        return _least_squares(point, keypoints)
    return np.stack([_least_squares(point[:, [axis]], keypoints[..., axis]) for axis in (0, 1)], -1)


def _least_squares(inputs: NDArray[np.float64], targets: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the best affine fit to the targets. For a constant input that is their mean."""
    design = np.column_stack([inputs, np.ones(len(inputs))])
    return (design @ np.linalg.lstsq(design, targets.reshape(len(targets), -1))[0]).reshape(targets.shape)
