"""The settings that runs have stored, in a form in which they can be compared."""

import functools
import json
from collections.abc import Collection, Mapping
from typing import Any

from ruamel.yaml import YAML, YAMLError

from hpcrl.runtime import catalogue
from hpcrl.runtime.runner.experiment import affects_results
from hpcrl.runtime.settings import Config
from hpcrl.runtime.settings.credentials import hidden
from hpcrl.runtime.settings.schema import BUDGETS, flatten
from hpcrl.runtime.store.rundir import RunDirectory
from hpcrl.runtime.store.settings_file import read_settings

Settings = dict[str, Any]  # By dotted key.


def stored_settings(run: RunDirectory) -> Settings | None:
    """Return a run's config.yaml as a resume would read it, without credentials. None if it is unreadable."""
    name = run.app() or ""
    try:
        if app := catalogue.find(name):
            return plain_defaults(name) | without_credentials(read_settings(app.config, run.config_file))
        return dotted(name, YAML(typ="safe", pure=True).load(run.config_file))
    except (OSError, YAMLError, AttributeError, TypeError, ValueError):
        return None


def dotted(app_name: str, nested: Mapping[str, Any]) -> Settings:
    """Return saved settings by dotted key, without credentials. The application need not be known here."""
    if app := catalogue.find(app_name):
        return without_credentials(flatten(app.config, nested))
    flat: Settings = {}
    for name, section in nested.items():
        if isinstance(section, Mapping):
            flat |= {f"{name}.{key}": value for key, value in section.items()}
        else:
            flat[name] = section
    return without_credentials(flat)


def settings_of(config: Config) -> Settings:
    """Return a config's values as `stored_settings` would."""
    return flatten(type(config), config.model_dump(mode="json"))


def plain_defaults(app_name: str) -> Settings:
    """Return an application's defaults before any task has changed them, or {} if it is not known here."""
    app = catalogue.find(app_name)
    return _defaults_of(app.config) if app else {}


@functools.cache
def _defaults_of(model: type[Config]) -> Settings:
    return settings_of(model())  # type: ignore[call-arg]


def without_credentials(values: Mapping[str, Any]) -> Settings:
    """Hide the credentials in dotted values. A key may be an entry's, such as env.options.api_key."""
    safe = dict(values)
    for key, value in values.items():
        _, options, entry = f"{key}.".partition(".options.")
        if options:
            names = entry.split(".")[:-1]
            safe[key] = hidden(value)
            for name in reversed(names):
                safe[key] = hidden(safe[key], name)
    return safe


def what_matters(settings: Mapping[str, Any], varied: Collection[str] = ()) -> Settings:
    """Return settings without those that only say where and how a run is carried out, unless `varied`."""
    kept = {*BUDGETS, *map(setting_of, varied)}
    mattering = {key for key in settings if affects_results(key)} - {"env.log"}
    return {key: value for key, value in settings.items() if key in kept or key in mattering}


def setting_of(key: str) -> str:
    """Return env.options for env.options.g, and a plain key as it is."""
    return ".".join(key.split(".")[:2])


def without_seed(settings: Mapping[str, Any]) -> Settings:
    return {key: value for key, value in settings.items() if key != "run.seed"}


def release_of(run: RunDirectory) -> str | None:
    """Return the version of hpcrl that began the run."""
    attempts = run.attempts()
    return attempts[0].get("versions", {}).get("hpcrl") if attempts else None


def as_text(value: Any) -> str:
    """Return a text that is equal for equal settings."""
    return json.dumps(value, sort_keys=True, default=str)
