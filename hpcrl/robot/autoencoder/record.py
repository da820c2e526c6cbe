"""An autoencoder as a `Model`, whose architecture is its `model.*` settings and its dataset's camera."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from hpcrl.envs.spaces import Spaces
from hpcrl.nn.arrays import Weights
from hpcrl.rl.model import Model
from hpcrl.robot.autoencoder.config import ModelSettings

ENCODER = "encoder."  # Begins the names of its weights.


def model_of(settings: ModelSettings, camera: Mapping[str, Any], weights: Weights) -> Model:
    images = Box(0, 255, (3, camera["height"], camera["width"]), np.uint8)
    spaces = Spaces(images, Box(-1, 1, (settings.point_count, 2)), flatten=False)
    return Model([spaces], {"model": settings.model_dump(mode="json"), "camera": camera}, weights)


def settings_of(model: Model) -> ModelSettings:
    return ModelSettings.model_validate(model.architecture["model"])


def camera_of(model: Model) -> dict[str, Any]:
    return model.architecture["camera"]


def encoder_of(model: Model) -> Model:
    """Return all that a policy carries away."""
    weights = {name: array for name, array in model.weights.items() if name.startswith(ENCODER)}
    return replace(model, weights=weights, notes={})


def are_same_encoders(first: Model, second: Model) -> bool:
    names = first.weights.keys()
    return names == second.weights.keys() and all(
        np.array_equal(first.weights[name], second.weights[name]) for name in names
    )
