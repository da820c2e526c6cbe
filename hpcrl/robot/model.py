"""The model that a run starts from, and the image encoder that a model of feature points carries."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from hpcrl.envs.spaces import Spaces
from hpcrl.nn import encoders
from hpcrl.rl.lookup import look_up
from hpcrl.rl.model import Earlier, Model
from hpcrl.rl.on_policy import architecture as ppo
from hpcrl.robot.autoencoder import record
from hpcrl.robot.autoencoder.config import APP_NAME as AUTOENCODER
from hpcrl.robot.config import RobotConfig
from hpcrl.robot.networks import architecture as sac
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.memory import require_memory
from hpcrl.runtime.settings.yaml_text import show
from hpcrl.runtime.store.files import user_path
from hpcrl.runtime.store.models import read_model
from hpcrl.runtime.store.rundir import RunDirectory

IMAGE_ENCODER = "image_encoder"  # Among a model's notes.


def starting_model(
    config: RobotConfig, spaces: Spaces, earlier: Earlier | None, encoder: Model | None, privileged: int = 0
) -> Model:
    """Return the same model on every rank: the earlier one if it suits the settings, or else a new one.

    privileged: the inputs that SAC's critics have more than its policy.
    """
    architecture = architecture_for(config, spaces, privileged)
    if earlier:
        if config.model.name == "auto":  # It may have been made with another of the encoders for pictures.
            architecture = replace(architecture, encoders=earlier.model.architecture["encoders"])
        model = ppo.fitting_model(earlier, spaces)
        _require_architecture(earlier, asdict(architecture))
        model = replace(model, architecture=asdict(architecture))
    else:
        model = _new_model(config, spaces, architecture)
    return replace(model, notes={IMAGE_ENCODER: encoder.tree()} if encoder else {})


def architecture_for(
    config: RobotConfig, spaces: Spaces, privileged: int = 0
) -> sac.Architecture | ppo.Architecture:
    name, own = config.model.name, config.model.name if config.model.is_own else None
    names = [] if own else _encoder_names(name, spaces)
    if config.algorithm.name == "sac":
        return sac.Architecture(
            names, config.sac.hidden or [], config.sac.residual_width or 0, privileged, own
        )
    if own:
        return ppo.Architecture(own=own)
    is_dense, memory = names == [encoders.DENSE], config.model.memory == "gru"
    return ppo.Architecture(
        names,
        hidden=config.ppo.hidden,
        width=config.ppo.hidden[-1],
        has_value_trunk=is_dense and not memory,
        memory=memory,
        normalised=bool(config.observation.standardise),
    )


def image_encoder(model: Model) -> Model | None:
    tree = model.notes.get(IMAGE_ENCODER)
    return Model.from_tree(tree) if tree else None


def chosen_encoder(config: RobotConfig, earlier: Earlier | None) -> Model | None:
    """Return a run's image encoder: the checkpoint's, the one that the settings name, or run.init_from's."""
    inherited = image_encoder(earlier.model) if earlier else None
    if earlier and not earlier.is_pretrained:
        return inherited
    if not config.observation.feature_points:
        return None
    path = config.observation.autoencoder
    encoder = _read_encoder(path) if path else inherited
    if not encoder:
        raise UsageError(
            "observation.feature_points=true needs observation.autoencoder. Record images with `hpcrl robot "
            "collect`, train one with `hpcrl robot.autoencoder`, and name its run."
        )
    if inherited and not record.are_same_encoders(inherited, encoder):
        raise UsageError(
            f"run.init_from={config.run.init_from} learnt with another autoencoder than {path}. Set "
            "observation.autoencoder=null to use the one that it carries."
        )
    trained, now = record.camera_of(encoder), config.camera.model_dump(mode="json")
    if differing := [key for key in trained if trained[key] != now.get(key)]:
        wanted = " ".join(f"camera.{key}={show(trained[key])}".replace(" ", "") for key in differing)
        raise UsageError(
            f"the autoencoder in {path or config.run.init_from} was trained with another camera. Set "
            f"{wanted}, or train one on images from this camera."
        )
    return encoder


def _read_encoder(path: str) -> Model:
    if RunDirectory(user_path(path)).is_live():
        raise UsageError(
            f"observation.autoencoder={path} is still training. Wait, or name a copy of its best.h5."
        )
    try:
        return record.encoder_of(Model.from_tree(read_model(path, AUTOENCODER).model))
    except UsageError as error:
        raise UsageError(f"observation.autoencoder: {error} See hpcrl robot.autoencoder --help.") from error


def _encoder_names(name: str, spaces: Spaces) -> list[str]:
    look_up("model.name", name, dict.fromkeys(["auto", *encoders.NAMES]))
    names = [encoders.encoder_for(part) for part in spaces.parts]
    if name == "auto":
        return names
    return [own if own == encoders.DENSE and len(names) > 1 else name for own in names]  # Vectors stay dense.


def _new_model(
    config: RobotConfig, spaces: Spaces, architecture: sac.Architecture | ppo.Architecture
) -> Model:
    if isinstance(architecture, ppo.Architecture):
        model = ppo.new_model(spaces, architecture, config.run.seed)
    else:
        settings, standardises = config.sac, bool(config.observation.standardise)
        assert settings.alpha and settings.batch
        _require_memory(architecture, spaces, settings.batch)
        model = sac.new_model(
            spaces, architecture, config.run.seed, alpha=settings.alpha, standardises=standardises
        )
    for name, array in model.normalisation.items():
        if name.endswith(".limit") and not config.normalises:  # Its statistics are of the first steps alone.
            array[:] = np.inf
    return model


def _require_memory(architecture: sac.Architecture, spaces: Spaces, batch: int) -> None:
    """Count each weight with its gradient, moments and copies, and each unit's values and gradients."""
    inputs, floats = sum(part.size for part in spaces.parts), 0.0
    features = inputs if architecture.is_dense else architecture.hidden[-1]
    for network in ("policy", *sac.CRITICS):
        widths = architecture.widths(network, features, spaces.outputs)
        floats += 8 * float(np.dot(widths[:-1], widths[1:])) + 4 * (inputs + sum(widths)) * batch
    require_memory(4 * floats, f"sac.hidden={architecture.hidden} with sac.batch={batch}", shared=True)


def _require_architecture(earlier: Earlier, wanted: dict[str, Any]) -> None:
    """A run may begin or cease to standardise. All else decides the shapes of the weights."""
    found = earlier.model.architecture
    compared = wanted.keys() - {"normalised", "state_size"}  # Only several agents have a state.
    if any(found.get(name) != wanted[name] for name in compared):
        raise UsageError(
            f"{earlier.source} has another algorithm.name, model.name or model.memory, other hidden layers, "
            f"or with a camera another sac.hindsight. {earlier.fix}"
        )
