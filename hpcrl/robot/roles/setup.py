"""What every role starts from: an environment, the full settings, and the same model on every rank."""

import functools
import json
from dataclasses import dataclass

from gymnasium.spaces import flatdim

from hpcrl.envs.batch import Env, EnvList
from hpcrl.envs.closing import closing_on_error
from hpcrl.robot.autoencoder.config import APP_NAME as AUTOENCODER
from hpcrl.robot.config import RobotConfig
from hpcrl.robot.model import Model
from hpcrl.robot.tasks.construction import make_env
from hpcrl.robot.tasks.goals import Goals, goals_of, require_unchanged_goals
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.job import Job
from hpcrl.runtime.settings.yaml_text import show
from hpcrl.runtime.store.files import user_path
from hpcrl.runtime.store.models import read_model
from hpcrl.runtime.store.rundir import RunDirectory
from hpcrl.runtime.store.storage import Tree


@dataclass(frozen=True)
class Setup:
    config: RobotConfig  # With the task's defaults.
    env: Env  # The role closes it.
    goals: Goals | None
    model: Model  # The checkpoint's, that of run.init_from, or a new one.

    def env_list(self, count: int, threads: int) -> EnvList:
        """Return `count` environments, of which `env` is the first."""
        make_another = functools.partial(make_env, self.config, self.model.encoder, threads=threads)
        envs = EnvList(self.config.env.id, make_another, count, self.model.spaces)
        envs.envs.append(self.env)
        return envs


def set_up(job: Job, config: RobotConfig) -> Setup:
    earlier, source, fix = None, config.run.dir, "Undo the change, or use a new run.dir."
    if saved := job.saved("trainer"):
        earlier = Model.from_tree(saved[0]["model"])
    elif config.run.init_from:
        earlier = pretrained_model(config)
        source, fix = f"run.init_from={config.run.init_from}", "Use the settings that it was trained with."
    encoder = earlier.encoder if earlier and saved else chosen_encoder(config, earlier)
    with closing_on_error(make_env(config, encoder, threads=job.threads)) as env:
        goals = goals_of(env, config)
        config = config.with_task_defaults(has_goals=goals is not None, inputs=flatdim(env.observation_space))
        if goals and config.sac.hindsight and config.algorithm.name == "sac":
            require_unchanged_goals(env, config.env.id)
            goals.require_batches(config.env.id)
        privileged = 2 * goals.size if goals and goals.is_privileged else 0
        model = Model.new(env, config, encoder, privileged)
        if earlier:
            earlier.require_shapes_of(model, source=source, fix=fix)
        return Setup(config, env, goals, earlier or model)


def pretrained_model(config: RobotConfig) -> Model | None:
    source = config.run.init_from
    return Model.from_tree(read_model(source, "robot").model) if source else None


def chosen_encoder(config: RobotConfig, earlier: Model | None) -> Tree | None:
    """Return a new run's image encoder: the one that the settings name, or else that of run.init_from."""
    if not config.observation.feature_points:
        return None
    path, inherited = config.observation.autoencoder, earlier and earlier.encoder
    if path and RunDirectory(user_path(path)).is_live():
        raise UsageError(
            f"observation.autoencoder={path} is still training. Wait, or name a copy of its best.h5."
        )
    try:
        encoder = read_model(path, AUTOENCODER).model["encoder"] if path else inherited
    except UsageError as error:
        raise UsageError(
            f"observation.autoencoder: {error} See python -m hpcrl.robot.autoencoder --help."
        ) from error
    if not encoder:
        raise UsageError(
            "observation.feature_points=true needs observation.autoencoder. Record images with `python -m "
            "hpcrl.robot collect`, train one with `python -m hpcrl.robot.autoencoder`, and name its run."
        )
    if inherited and inherited["identity"] != encoder["identity"]:
        raise UsageError(
            f"run.init_from={config.run.init_from} learnt with another autoencoder than {path}. Set "
            "observation.autoencoder=null to use the one that it carries."
        )
    trained, now = json.loads(encoder["camera"]), config.camera.model_dump(mode="json")
    if differing := [key for key in trained if trained[key] != now.get(key)]:
        wanted = " ".join(f"camera.{key}={show(trained[key])}".replace(" ", "") for key in differing)
        raise UsageError(
            f"the autoencoder in {path or config.run.init_from} was trained with another camera. Set "
            f"{wanted}, or train one on images from this camera."
        )
    return encoder
