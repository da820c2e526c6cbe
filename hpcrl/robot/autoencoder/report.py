"""The autoencoder's `eval` command: its tracking errors on the test sequences, and a picture of them."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hpcrl.nn.optim import load_weights, torch_device
from hpcrl.rl.evaluation import commands
from hpcrl.rl.evaluation.parallel_map import ParallelMap
from hpcrl.rl.evaluation.statistics import mean_interval
from hpcrl.rl.model import Model
from hpcrl.robot.autoencoder import picture, record, tracking, validation
from hpcrl.robot.autoencoder.config import APP_NAME, EvalConfig
from hpcrl.robot.autoencoder.dataset import Dataset, Sequences
from hpcrl.robot.autoencoder.model import Autoencoder
from hpcrl.runtime.comm.group import finish, on_one_rank
from hpcrl.runtime.errors import UsageError, say
from hpcrl.runtime.runner.resolve import over_saved
from hpcrl.runtime.store.files import output_path, write_output
from hpcrl.runtime.store.models import SavedModel, read_model

PICTURED_FRAMES = 6


@dataclass(frozen=True)
class TrackingResults:
    names: list[str]
    losses: list[dict[str, float]]  # Of each sequence.
    fits: dict[str, tracking.Fit]
    frames: picture.Frames

    @property
    def tracked(self) -> dict[str, bool]:
        return tracking.tracked(self.fits["affine"].errors, self.names)


def evaluate(runs: Sequence[str], given: Mapping[str, Any]) -> None:
    def evaluate_model(
        saved: SavedModel, config: EvalConfig, ranks: ParallelMap
    ) -> commands.Evaluation | None:
        path = output_path(config.eval.picture or str(saved.path.with_name("tracking.png")), ".png")

        def report() -> commands.Evaluation:
            device = torch_device(ranks.instance.device, ranks.instance.threads)
            models = [saved, *(read_model(other, APP_NAME) for other in config.eval.also)]
            return _report([examine(model, given, device) for model in models], path)

        evaluation = on_one_rank(ranks.world, 0, report, doing="measuring the tracking errors")
        return evaluation if ranks.world.rank == 0 else None

    commands.evaluate(runs, given, app=APP_NAME, settings=EvalConfig, evaluate_model=evaluate_model)


def examine(saved: SavedModel, given: Mapping[str, Any], device: torch.device) -> TrackingResults:
    config = over_saved(EvalConfig, saved.settings, given)
    dataset = Dataset.open(config.dataset.dir, by_episode=config.dataset.by_episode)
    model = Model.from_tree(saved.model)
    camera = record.camera_of(model)
    if dataset.settings["camera"] != camera:
        raise UsageError(f"{config.dataset.dir} is from another camera than {saved.path}. Check dataset.dir.")
    if not np.array_equal(dataset.splits["test"], dataset.split_by_episode().splits["test"]):
        say(
            f"warning: {saved.path} may have been trained on its test sequences' episodes, which flatters "
            "it. Collect a new dataset, and give it as dataset.dir."
        )
    network = Autoencoder(config.model, camera).to(device)
    load_weights(network, model.weights)
    opening = tracking.first_frames(dataset.sequence_shape[0])

    def measure(sequences: Sequences) -> tuple[list[dict[str, float]], NDArray[np.float32], tracking.Frames]:
        losses, found = finish(validation.measure(network, sequences.images, config.velocity_weight))
        points = np.stack(found)[:, opening]
        return losses, points, (np.concatenate(points), np.concatenate(sequences.keypoints[:, opening]))

    _, _, fitted_on = measure(dataset.read(dataset.splits["validation"]))
    test = dataset.read(dataset.splits["test"])
    losses, points, tested_on = measure(test)
    fits = {kind: tracking.fit(*fitted_on, kind, tested_on) for kind in tracking.MAPS}
    shown = slice(PICTURED_FRAMES)
    with torch.no_grad():
        rebuilt = network.eval().decoder(torch.tensor(points[shown, 0], device=device)).cpu().numpy()
    mapped = fits["affine"].mapped[:: points.shape[1]]
    frames = picture.Frames(
        test.images[shown, 0], rebuilt, points[shown, 0], test.keypoints[shown, 0], mapped[shown]
    )
    return TrackingResults(dataset.keypoint_names, losses, fits, frames)


def _report(runs: list[TrackingResults], path: Path) -> commands.Evaluation:
    """Write the first run's picture, and return its errors. The score is minus the mean loss."""
    first = runs[0]
    write_output(path, picture.draw(first.frames, first.names))
    say(f"Wrote {path}.")
    errors = {
        name: {kind: float(fit.errors[j]) for kind, fit in first.fits.items()}
        for j, name in enumerate(first.names)
    }
    rows: list[list[Any]] = [["keypoint", *tracking.MAPS, "feature point", "tracked"]]
    for name, point in zip(first.names, first.fits["affine"].chosen.tolist(), strict=True):
        verdict = {True: "yes", False: "no", None: ""}[first.tracked.get(name)]
        rows.append([name, *(f"{error:.3g}" for error in errors[name].values()), point, verdict])
    capability = sum(sum(run.tracked.values()) for run in runs) / len(runs)
    scores = [-sequence["loss"] for sequence in first.losses]
    low, high = mean_interval(scores)
    summary = {
        **validation.mean_losses(first.losses),
        "score": statistics.fmean(scores),
        "low": low,
        "high": high,
        "episodes": len(scores),
        "errors": errors,
        "tracked": first.tracked,
        "runs": len(runs),
        "capability": capability,
    }
    return commands.Evaluation(rows, summary)
