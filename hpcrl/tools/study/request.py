"""What `hpcrl sweep` is asked for: an application, its settings, and the keys to vary or to tune."""

import json
import math
import pkgutil
import typing
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from hpcrl.runtime import catalogue
from hpcrl.runtime.application import Application
from hpcrl.runtime.errors import UsageError, suggestion
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.settings import Config
from hpcrl.runtime.settings.schema import flatten, leaves, overlay
from hpcrl.runtime.settings.yaml_text import read_words, show
from hpcrl.runtime.store.files import user_path
from hpcrl.runtime.store.rundir import RunDirectory
from hpcrl.tools.study.trial import BUDGETS, what_matters

MOST_TRIALS = 10_000


class Range(NamedTuple):
    low: float
    high: float
    log: bool
    is_integer: bool


@dataclass(frozen=True)
class Request:
    app: Application
    folder: Path
    given: dict[str, Any]  # What all trials have, by dotted key.
    choices: dict[str, list[Any]]
    ranges: dict[str, Range]
    trials: int | None
    prunes: bool

    def values(self, own: Mapping[str, Any]) -> dict[str, Any]:
        return overlay(self.app.config, self.given, own)

    def checked(self, own: Mapping[str, Any]) -> Config:
        """Return a trial's config, or raise an error that names the trial."""
        try:
            config = resolve.new_config(self.app, self.values(own))
            self.app.check(config)
        except UsageError as error:
            if not own:
                raise
            words = " ".join(f"{key}={show(value)}" for key, value in own.items())
            raise UsageError(f"the trial with {words}: {error}") from error
        return config

    def identity(self, values: Mapping[str, Any], varied: Collection[str]) -> str:
        """Return what tells trials apart. A budget does not, unless it is varied, so it can be raised."""
        # Some defaults follow the budget, so it is left out before they are worked out.
        values = {key: value for key, value in values.items() if key in varied or key not in BUDGETS}
        config = resolve.new_config(self.app, values)
        settings = what_matters(flatten(self.app.config, config.model_dump(mode="json")), varied)
        return json.dumps(
            {k: v for k, v in settings.items() if k in varied or k not in BUDGETS}, sort_keys=True
        )


def find_app(name: str) -> Application:
    """Return one of ours by its name, or a user's own as module:attribute."""
    try:
        app = pkgutil.resolve_name(name) if ":" in name else catalogue.find(name.replace("-", "_"))
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"{name} cannot be imported ({error}). Add its directory to PYTHONPATH.") from error
    if not isinstance(app, Application):
        raise UsageError(f"there is no application {name}. {suggestion(name, catalogue.APPLICATIONS)}")
    return app


def read_request(
    name: str,
    words: Sequence[str],
    vary: Sequence[str],
    tune: Sequence[str],
    trials: int | None,
    prunes: bool,
) -> Request:
    app = find_app(name)
    if bool(vary) == bool(tune):
        raise UsageError("give either --vary KEY=A,B,C or --tune KEY=LOW:HIGH, as often as you like.")
    if bool(tune) != (trials is not None):
        raise UsageError("--tune needs --trials T, and --vary takes none: it runs every combination.")
    given = resolve.given_values(app.config, words)
    choices, ranges = [_choices(app, word) for word in vary], [_range(app, word) for word in tune]
    keys = [key for key, _ in (*choices, *ranges)]
    for key in keys:
        if keys.count(key) > 1 or key == "run.dir":
            raise UsageError(f"{key} cannot be varied{' twice' * (keys.count(key) > 1)}. Leave it out.")
    count = math.prod(len(values) for _, values in choices) if trials is None else trials
    if not 1 <= count <= MOST_TRIALS:
        raise UsageError(f"that makes {count:,} trials, and a study has from 1 to {MOST_TRIALS:,}.")
    folder = given.pop("run.dir", f"runs/{app.name}-study")
    if not folder or not isinstance(folder, str):
        raise UsageError("run.dir must be the path of a directory.")
    if RunDirectory(user_path(folder)).app():
        raise UsageError(f"{folder} holds a run. A study needs a folder of its own: set run.dir.")
    return Request(app, user_path(folder), given, dict(choices), dict(ranges), trials, prunes)


def _choices(app: Application, word: str) -> tuple[str, list[Any]]:
    name, _, text = word.partition("=")
    parts = _split(text)
    if not all(parts):
        raise UsageError(f"--vary {word} lacks a value. Write KEY=A,B,C, with no space after a comma.")
    found = [read_words(app.config, [f"{name}={part}"]).popitem() for part in parts]
    return found[0][0], [value for _, value in found]


def _split(text: str) -> list[str]:
    """Split at the commas that are outside brackets and quotes."""
    parts, depth, quote = [""], 0, ""
    for mark in text:
        if quote:
            quote = "" if mark == quote else quote
        elif mark in "'\"" and (depth or not parts[-1].strip()):
            quote = mark
        elif mark in "[]{}()":
            depth += 1 if mark in "[{(" else -1
        if mark == "," and not depth and not quote:
            parts.append("")
        else:
            parts[-1] += mark
    return [part.strip() for part in parts]


def _range(app: Application, word: str) -> tuple[str, Range]:
    name, _, text = word.partition("=")
    ends = text.removesuffix(":log").split(":")
    if len(ends) != 2:
        raise UsageError(f"--tune {word} is not KEY=LOW:HIGH or KEY=LOW:HIGH:log.")
    (key, low), (_, high) = (read_words(app.config, [f"{name}={end}"]).popitem() for end in ends)
    annotation = dict(leaves(app.config))[key].annotation
    kinds, log = {annotation, *typing.get_args(annotation)}, text.endswith(":log")
    if not kinds & {int, float} or not all(isinstance(end, int | float) for end in (low, high)):
        raise UsageError(
            f"--tune {word}: only a key that takes one number can be tuned, between two numbers."
        )
    if not low < high or (log and low <= 0):
        raise UsageError(f"--tune {word}: LOW must be below HIGH, and above 0 with :log.")
    return key, Range(low, high, log, is_integer=float not in kinds)
