"""What a setting's key is called, and which kinds of value it takes."""

import typing
from collections.abc import Iterator
from typing import Any

from pydantic.fields import FieldInfo

from hpcrl.runtime.settings.schema import split_entry


def normal_key(dotted: str, fields: dict[str, FieldInfo]) -> str:
    """Return a key in its own spelling. The name of an entry, such as env.options.KEY, stays as it is."""
    parts = [part.strip() for part in dotted.split(".")]
    normal = ".".join(part.lower().lstrip("-").replace("-", "_") for part in parts)
    key, entry = split_entry(normal, fields)
    return ".".join([key, *parts[len(parts) - len(entry) :]])


def takes(field: FieldInfo, kind: type) -> bool:
    return any(part is kind for part in _annotations(field.annotation))


def choices_of(field: FieldInfo) -> list[str]:
    return [part for part in _annotations(field.annotation) if isinstance(part, str)]


def _annotations(annotation: Any) -> Iterator[Any]:
    yield typing.get_origin(annotation) or annotation
    if typing.get_origin(annotation) is not dict:
        for argument in typing.get_args(annotation):
            yield from _annotations(argument)
