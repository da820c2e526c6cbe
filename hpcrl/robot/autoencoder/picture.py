"""A few test frames with their points drawn in, above what the decoder makes of them."""

import io
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

EXTENT = -1, 1, 1, -1  # y runs downwards.


class Frames(NamedTuple):
    images: NDArray[np.uint8]  # [N, 3, height, width]
    reconstructions: NDArray[np.float32]
    points: NDArray[np.float32]  # [N, K, 2]
    keypoints: NDArray[np.float32]  # [N, J, 2]
    mapped: NDArray[np.float64]  # [N, J, 2]: each keypoint's best feature point, after the affine map.


def draw(frames: Frames, names: list[str]) -> bytes:
    count, (height, width) = len(frames.images), frames.images.shape[2:]
    figure = Figure(figsize=(max(7.0, 1.7 * count), 4.0), layout="constrained")
    colours = [f"C{(1, 3, 2, 4, 6, 8, 9, 5)[j % 8]}" for j in range(len(names))]
    for column, (above, below) in enumerate(figure.subplots(2, count, squeeze=False).T):
        for axes, image in (
            (above, frames.images[column]),
            (below, frames.reconstructions[column].clip(0, 1)),
        ):
            axes.imshow(image.transpose(1, 2, 0), extent=EXTENT, aspect=height / width)
            axes.set(xticks=[], yticks=[], autoscale_on=False)
        above.scatter(
            *frames.keypoints[column].T, s=90, facecolors="none", edgecolors=colours, linewidths=1.5
        )
        above.scatter(*frames.mapped[column].T, s=40, marker="+", color=colours)
        below.scatter(*frames.points[column].T, s=14, color="yellow", edgecolors="black", linewidths=0.5)
        if column == 0:
            above.set_ylabel("image")
            below.set_ylabel("reconstruction")
    keys = [_key(name, "o", colour, fill="none") for name, colour in zip(names, colours, strict=True)]
    keys += [
        _key("its best feature point, mapped", "+", "black"),
        _key("feature point", ".", "black", fill="yellow"),
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=4, frameon=False)
    data = io.BytesIO()
    figure.savefig(data, format="png", dpi=90)
    return data.getvalue()


def _key(label: str, marker: Any, colour: str, fill: str | None = None) -> Line2D:
    text = label.replace("$", r"\$")
    return Line2D(
        [], [], label=text, marker=marker, color=colour, markerfacecolor=fill, linestyle="", markersize=9
    )
