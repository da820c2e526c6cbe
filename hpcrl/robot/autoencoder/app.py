"""The autoencoder's one role, and its commands."""

from collections.abc import Sequence, Set
from typing import Any

from hpcrl.robot.autoencoder.config import APP_NAME, AutoencoderConfig, EvalConfig, ModelSettings
from hpcrl.runtime.application import Application, Command, RoleKind
from hpcrl.runtime.comm.hardware import Hardware
from hpcrl.runtime.comm.placement import gpu_ranks_first, gpus_for


def plan(config: AutoencoderConfig, hardware: Sequence[Hardware]) -> dict[str, Sequence[int]]:
    """Return the trainers' ranks: one a GPU, since the slowest sets the pace. Without GPUs, one a rank."""
    gpus = gpus_for("trainer", config.run, hardware)
    return {"trainer": gpu_ranks_first(hardware)[: min(gpus or len(hardware), config.learning.batch)]}


def defaults(config: AutoencoderConfig, given: Set[str]) -> dict[str, Any]:
    name = config.model.name
    return {
        "model.points": 30 if name == "keynet" else 16,
        "learning.velocity_weight": 0.1 * (name == "dsae"),
    }


APP = Application(
    name=APP_NAME,
    summary="A spatial autoencoder, trained on the images of `hpcrl robot collect`.",
    config=AutoencoderConfig,
    roles=(RoleKind("trainer", "hpcrl.robot.autoencoder.trainer:Trainer", gpu="first", collective=True),),
    plan=plan,
    defaults=defaults,
    commands=(
        Command(
            "eval",
            ("RUN",),
            "Report how well the feature points track the keypoints of the test sequences, with a picture.",
            "hpcrl.robot.autoencoder.report:evaluate",
            EvalConfig,
            several_runs=True,
        ),
        Command(
            "export",
            ("RUN", "OUT.onnx"),
            "Write the encoder as ONNX.",
            "hpcrl.robot.autoencoder.encoder:export",
        ),
    ),
    shown={
        "steps_per_second": "samples/s",
        "epoch": "epoch",
        "loss": "loss",
        "eval/loss": "validation",
        "eval/tracked": "tracked",
    },
    curves=("loss", "eval/loss", "eval/tracked", "affine_error/*"),
    inherited=("dataset.by_episode", *(f"model.{name}" for name in ModelSettings.model_fields)),
    agent="hpcrl.robot.autoencoder.agent:load",
    farewell="See what it tracks with: hpcrl robot.autoencoder eval {run}",
)
