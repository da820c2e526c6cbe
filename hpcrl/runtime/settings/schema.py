"""Typed settings: the building blocks of every application's config, and the `run` section."""

import copy
import typing
from collections.abc import Iterator, Mapping, Set
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, SerializationInfo, field_serializer, field_validator
from pydantic.fields import FieldInfo

from hpcrl.runtime.settings.credentials import hidden

DeviceChoice = Literal["auto", "cpu", "cuda"]
BUDGETS = "run.steps", "run.updates", "run.minutes"
WITH_CREDENTIALS = {"credentials": True}  # The context in which a JSON dump keeps them.


def setting(
    default: Any,
    meaning: str,
    *,
    fixed: bool = False,
    sets: tuple[str, ...] = (),
    tasks: tuple[str, ...] = (),
    **limits: Any,
) -> Any:
    """Declare a key. `limits` are pydantic's, such as `ge=0`.

    fixed: it shapes the saved state, so a resume refuses to change it.
    sets: other dotted keys that take this one's value, unless that is null. Setting one of them later
        puts this one back to null, so the later always wins.
    tasks: for a dictionary that may hold one of its own for each task, the dotted keys that name the tasks.
        A later entry for all tasks then replaces an earlier one for a single task.
    """
    marks: dict[str, Any] = {"fixed": fixed, "sets": list(sets), "tasks": list(tasks)}
    return Field(default, description=meaning, json_schema_extra=marks, **limits)


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        ser_json_inf_nan="constants",  # An infinity in env.options would otherwise be saved as null.
        defer_build=True,
    )

    @field_serializer("options", when_used="json", check_fields=False)
    def _hide_credentials(self, options: Any, info: SerializationInfo) -> Any:
        return options if info.context == WITH_CREDENTIALS else hidden(options)


class RunSettings(Section):
    dir: str = setting(
        "runs/run", "The directory of the run's settings, metrics, checkpoints and models.", min_length=1
    )
    seed: int = setting(0, "The seed of all the run's random numbers.", ge=0, lt=2**63)
    steps: int | None = setting(
        1_000_000, "Stop after this many steps in all, over every rank and resume.", ge=1, lt=2**63
    )
    updates: int | None = setting(
        None, "Stop after this many updates in all, over every resume.", ge=1, lt=2**63
    )
    minutes: float | None = setting(
        None, "Stop after this many minutes in all, over every resume. Start-up does not count.", gt=0
    )
    checkpoint_minutes: float = setting(5.0, "Minutes between checkpoints.", gt=0)
    keep_checkpoints: int = setting(3, "How many checkpoints stay on disk.", ge=2)
    init_from: str | None = setting(
        None, "Start a new run from the weights of this run, .h5 file or pretrained."
    )
    device: DeviceChoice = setting(
        "auto",
        "Where networks run. auto uses any GPUs, unless the network is tiny; cuda refuses a job without one.",
    )
    role_devices: dict[str, DeviceChoice] = setting({}, "run.device for single roles: {evaluator: cpu}.")
    inference: Literal["auto", "local", "served"] = setting(
        "auto",
        "Who runs the network for workers: with local, each worker; with served, one rank for many workers "
        "of its node. auto is served on nodes with GPUs.",
    )
    workers_per_gpu: int = setting(
        4, "Most workers that share a GPU where no inference role runs; 0 keeps all workers off GPUs.", ge=0
    )
    all_reduce: Literal["auto", "mpi", "gloo"] = setting(
        "auto",
        "The library that sums the trainers' gradients; auto is NCCL if each has its own GPU, else MPI.",
    )
    cores: int | None = setting(
        None,
        "Plan roles and sizes as if the job had this many cores; null counts its real ones.",
        ge=1,
        le=10**6,
    )
    threads: int | None = setting(
        None, "Threads for each rank; null is its share of the cores, up to 8.", ge=1, le=1024
    )
    hang_minutes: float = setting(
        10.0, "End the job when a rank has been stuck for this many minutes.", gt=0, le=1e6
    )
    log_seconds: float = setting(5.0, "Seconds between rows of metrics.", gt=0)
    log_steps: int | None = setting(None, "Also write a row of metrics every this many steps.", ge=1)
    progress: Literal["auto", "table", "lines", "off"] = setting(
        "auto", "How progress is shown; auto is a live table on a terminal, and lines in a log."
    )
    wandb_project: str | None = setting(
        None, "Also log to this Weights & Biases project.", min_length=1, max_length=128
    )

    @field_validator("wandb_project")
    @classmethod
    def _suits_wandb(cls, name: str | None) -> str | None:
        if name and set(name) & set("/\\#?%:"):
            raise ValueError("a project's name holds none of / \\ # ? % :. Give a team as WANDB_ENTITY")
        return name


class Config(Section):
    """The base of an application's settings, which gives `run` its own default budget and directory."""

    run: RunSettings

    @property
    def hang_seconds(self) -> float:
        """How long a rank may be stuck. The time that `env.step_seconds` allows a step does not count."""
        step_seconds = getattr(getattr(self, "env", None), "step_seconds", None)
        return self.run.hang_minutes * 60 + (step_seconds or 0.0)


def leaves(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Yield every dotted key with its declaration."""
    for name, field in model.model_fields.items():
        if section := _section_of(field):
            yield from leaves(section, f"{prefix}{name}.")
        else:
            yield prefix + name, field


def flatten(model: type[BaseModel], nested: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values that `nested` has for the model's keys, by dotted key."""
    flat = {}
    for key, _ in leaves(model):
        *sections, name = key.split(".")
        values = nested
        for section in sections:
            values = values.get(section, {})
        if name in values:
            flat[key] = values[name]
    return flat


def known_settings(model: type[BaseModel], nested: Mapping[str, Any]) -> dict[str, Any]:
    """Return nested settings without the keys that the model lacks."""
    known = {}
    for name, field in model.model_fields.items():
        if name in nested:
            section = _section_of(field)
            known[name] = known_settings(section, nested[name]) if section else nested[name]
    return known


def overlay(model: type[BaseModel], earlier: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    """Return dotted values in which the later ones win, also among keys that set each other.

    Dictionaries merge, but an empty one clears what came before. `later` may also name single entries, such
    as env.options.g.
    """
    fields, values = dict(leaves(model)), dict(earlier)
    for dotted, value in later.items():
        key, entry = split_entry(dotted, fields)
        for name in reversed(entry):
            value = {name: value}
        if key in fields and isinstance(value, dict) and isinstance(values.get(key), dict):
            tasks = [values.get(own) or fields[own].default for own in _marks(fields[key]).get("tasks", ())]
            values[key] = _without_entries(values[key], value.keys(), tasks)
        values[key] = value = _merged(values.get(key), value)
        if key in fields and value is not None:
            values |= dict.fromkeys(_marks(fields[key]).get("sets", ()), value)
        for other, field in fields.items():
            if key in _marks(field).get("sets", ()) and values.get(other) != value:
                values[other] = None
    return values


def split_entry(dotted: str, fields: Mapping[str, FieldInfo]) -> tuple[str, list[str]]:
    """Split env.options.g into the key and the names of an entry in it. A plain key has no such names."""
    parts = dotted.split(".")
    for length in range(1, len(parts)):
        key = ".".join(parts[:length])
        if key in fields and typing.get_origin(fields[key].annotation) is dict:
            return key, parts[length:]
    return dotted, []


def with_whole_budget(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of one file or command line. If they set a budget, the other budgets are off."""
    has_budget = any(values.get(key) is not None for key in BUDGETS)
    return {**dict.fromkeys(BUDGETS if has_budget else ()), **values}


class _Cleared(dict[str, Any]):
    """A dictionary that began as an empty one, and so replaces whatever it is laid over."""


def _without_entries(options: dict[str, Any], names: Set[str], tasks: list[Any]) -> dict[str, Any]:
    """Return the options without these names in the tasks' own. A task is an id, or a list of them."""
    options = copy.copy(options)
    for task in (one for some in tasks for one in (some if isinstance(some, list) else [some])):
        if isinstance(options.get(task), dict) and names & options[task].keys():
            options[task] = _Cleared({key: own for key, own in options[task].items() if key not in names})
    return options


def _merged(earlier: Any, later: Any) -> Any:
    if isinstance(later, _Cleared) or not isinstance(later, dict):
        return later
    if not later:
        return _Cleared()
    merged = copy.copy(earlier) if isinstance(earlier, dict) else {}
    for name, value in later.items():
        merged[name] = _merged(merged.get(name), value)
    return merged


def is_fixed(field: FieldInfo) -> bool:
    return bool(_marks(field).get("fixed"))


def _section_of(field: FieldInfo) -> type[Section] | None:
    kind = field.annotation
    return kind if isinstance(kind, type) and issubclass(kind, Section) else None


def _marks(field: FieldInfo) -> Mapping[str, Any]:
    return field.json_schema_extra if isinstance(field.json_schema_extra, dict) else {}
