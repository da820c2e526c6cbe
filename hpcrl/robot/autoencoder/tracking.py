"""How well feature points follow keypoints, under three kinds of map from one to the other."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MAPS = ("identity", "scale", "affine")

Frames = tuple[NDArray[Any], NDArray[Any]]  # Their feature points and their keypoints.


class Fit(NamedTuple):
    errors: NDArray[np.float64]  # [keypoints]: the mean squared distance, with its best feature point.
    chosen: NDArray[np.intp]  # [keypoints]: which that is.
    mapped: NDArray[np.float64]  # [frames, keypoints, 2]: where the map puts it.


def fit(points: NDArray[Any], keypoints: NDArray[Any], kind: str, test: Frames | None = None) -> Fit:
    """Match keypoints [frames, J, 2] with feature points [frames, K, 2], under one of MAPS.

    The maps are fitted and chosen on these frames. The errors are those of any `test` frames.
    """
    test_points, test_keypoints = test or (points, keypoints)
    keypoints = keypoints.astype(np.float64)
    both = np.concatenate([points, test_points], dtype=np.float64)
    mapped = np.stack([_mapped(point, keypoints, kind) for point in both.swapaxes(0, 1)])
    chosen = np.square(mapped[:, : len(points)] - keypoints).sum(3).mean(1).argmin(0)
    predicted = mapped[chosen, len(points) :, np.arange(len(chosen))].swapaxes(0, 1)
    return Fit(np.square(predicted - test_keypoints).sum(2).mean(0), chosen, predicted)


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
    """Map a point in all frames, by a fit to the first of them, whose keypoints are given."""
    if kind == "identity":
        return np.broadcast_to(point[:, None], (len(point), *keypoints.shape[1:]))
    if kind == "affine":
        return _least_squares(point, keypoints)
    return np.stack([_least_squares(point[:, [axis]], keypoints[..., axis]) for axis in (0, 1)], -1)


def _least_squares(inputs: NDArray[np.float64], targets: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return all inputs under the affine map that best fits the first to the targets."""
    design = np.column_stack([inputs, np.ones(len(inputs))])
    coefficients = np.linalg.lstsq(design[: len(targets)], targets.reshape(len(targets), -1))[0]
    return (design @ coefficients).reshape(len(inputs), *targets.shape[1:])
