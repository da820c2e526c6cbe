"""What `hpcrl sweep` is asked for: an application, its settings, and the keys to vary or to tune."""

import math
import pkgutil
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from hpcrl.runtime import catalogue
from hpcrl.runtime.application import Application
from hpcrl.runtime.errors import UsageError, suggestion
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.runner.experiment import affects_results
from hpcrl.runtime.settings.reading import read_word
from hpcrl.runtime.settings.schema import leaves, overlay, split_entry
from hpcrl.runtime.store.files import user_path
from hpcrl.runtime.store.rundir import RunDirectory
from hpcrl.tools.settings import Settings, as_text, settings_of, without_credentials, without_seed
from hpcrl.tools.study.trial import words_of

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
    layers: list[Settings]  # What all trials have: the values of each file, and last those of the words.
    choices: dict[str, list[Any]]
    ranges: dict[str, Range]
    trials: int | None
    prunes: bool

    @property
    def varied(self) -> list[str]:
        return [*self.choices, *self.ranges]

    def values(self, own: Mapping[str, Any]) -> Settings:
        """Return all that the user gave a trial. Its `own` values count as the last words of the line."""
        *files, words = self.layers
        return resolve.layered(self.app.config, [*files, overlay(self.app.config, words, own)])

    def resolved(self, own: Mapping[str, Any]) -> Settings:
        """Return all settings of a new trial, without credentials, or raise an error that names the trial."""
        try:
            self._require_all_kept(own)
            config = resolve.new_config(self.app, self.values(own))
            self.app.check(config)
        except UsageError as error:
            if not own:
                raise
            raise UsageError(f"the trial with {words_of(own)}: {error}") from error
        return settings_of(config)

    def needed_for(self, stored: Mapping[str, Any], values: Mapping[str, Any]) -> Settings:
        """Return what to add to `values` for a new seed to have a run's `stored` settings.

        Its defaults may have followed from a smaller budget, or be those of an earlier release.
        """
        added: Settings = {}
        while True:  # A key that is given can change the default of another.
            new = without_seed(settings_of(resolve.new_config(self.app, {**values, **added})))
            keys = [key for key in new if affects_results(key) and key not in added]
            differing = {key: stored[key] for key in keys if as_text(new[key]) != as_text(stored[key])}
            if not differing:
                return added
            added |= differing

    def value_in(self, settings: Mapping[str, Any], dotted: str) -> Any:
        """Return the value of a key, or of an entry such as env.options.g, or None if there is none."""
        key, entry = split_entry(dotted, dict(leaves(self.app.config)))
        value = settings.get(key)
        for name in entry:
            value = value.get(name) if isinstance(value, Mapping) else None
        return value

    def _require_all_kept(self, own: Mapping[str, Any]) -> None:
        values = overlay(self.app.config, {}, own)
        for key, value in own.items():
            if not _holds(self.value_in(values, key), value):
                raise UsageError(f"another of these keys replaces {key}. Leave one of the two out.")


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
    layers = resolve.given_layers(app.config, words)
    choices, ranges = [_choices(app, word) for word in vary], [_range(app, word) for word in tune]
    keys = [key for key, _ in (*choices, *ranges)]
    for key in keys:
        if keys.count(key) > 1 or key == "run.dir":
            raise UsageError(f"{key} cannot be varied{' twice' * (keys.count(key) > 1)}. Leave it out.")
    count = math.prod(len(values) for _, values in choices) if trials is None else trials
    if not 1 <= count <= MOST_TRIALS:
        raise UsageError(f"that makes {count:,} trials, and a study has from 1 to {MOST_TRIALS:,}.")
    folder = f"runs/{app.name}-study"
    for layer in layers:
        folder = layer.pop("run.dir", folder)
    if not folder or not isinstance(folder, str):
        raise UsageError("run.dir must be the path of a directory.")
    if RunDirectory(user_path(folder)).app():
        raise UsageError(f"{folder} holds a run. A study needs a folder of its own: set run.dir.")
    return Request(app, user_path(folder), layers, dict(choices), dict(ranges), trials, prunes)


def _holds(merged: Any, value: Any) -> bool:
    """Tell whether a value is still there. A dictionary may have gained other entries."""
    if isinstance(merged, Mapping) and isinstance(value, Mapping):
        return all(name in merged and _holds(merged[name], item) for name, item in value.items())
    return as_text(merged) == as_text(value)


def _choices(app: Application, word: str) -> tuple[str, list[Any]]:
    name, _, text = word.partition("=")
    parts = _split(text)
    if not all(parts):
        raise UsageError(f"--vary {name} lacks a value. Write KEY=A,B,C, with no space after a comma.")
    found = [read_word(app.config, f"{name}={part}") for part in parts]
    key, values = found[0][0], [value for _, value in found]
    _refuse_credentials(key, values)
    return key, values


def _refuse_credentials(key: str, values: Sequence[Any]) -> None:
    shown = {as_text(without_credentials({key: value})) for value in values}
    if len(shown) < len(set(map(as_text, values))):
        raise UsageError(
            f"some values of {key} differ only in what looks like a credential, and a study records none. "
            "Give each a study of its own, or rename the option."
        )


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
        raise UsageError(f"--tune {name} is not KEY=LOW:HIGH or KEY=LOW:HIGH:log.")
    (key, low), (_, high) = (read_word(app.config, f"{name}={end}") for end in ends)
    _refuse_credentials(key, [low, high])
    log = text.endswith(":log")
    kinds: set[Any] = {type(low), type(high)}
    are_numbers = kinds <= {int, float} and math.isfinite(high - low)
    if field := dict(leaves(app.config)).get(key):  # An option has no type but that of its two ends.
        kinds = {field.annotation, *typing.get_args(field.annotation)}
    if not are_numbers or not kinds & {int, float}:
        raise UsageError(
            f"--tune {name}: only a key that takes one number can be tuned, between two numbers."
        )
    if not low < high or (log and low <= 0):
        raise UsageError(f"--tune {word}: LOW must be below HIGH, and above 0 with :log.")
    return key, Range(low, high, log, is_integer=float not in kinds)
