"""The `export` command."""

from collections.abc import Mapping
from typing import Any

from hpcrl.actor_critic.config import ActorCriticConfig
from hpcrl.rl.model import Model
from hpcrl.rl.on_policy.export import write_model
from hpcrl.runtime.runner.resolve import over_saved
from hpcrl.runtime.store.models import read_model


def export(run: str, out: str, given: Mapping[str, Any]) -> None:
    saved = read_model(run, "actor_critic")
    config, model = over_saved(ActorCriticConfig, saved.settings, given), Model.from_tree(saved.model)
    masked = config.env.masks and model.spaces.masked
    write_model(model, out, masked=masked, has_advantages=config.learning.method == "pqn")
