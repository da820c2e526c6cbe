"""Reading settings from YAML files, `key=value` words and dictionaries."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from hpcrl.runtime.errors import UsageError, suggestion
from hpcrl.runtime.settings.fields import choices_of, normal_key, takes
from hpcrl.runtime.settings.schema import leaves, overlay, split_entry
from hpcrl.runtime.settings.text import read_text
from hpcrl.runtime.settings.yaml_nodes import CURLY_QUOTES, NULLS, as_number, compose

MAX_FILE_BYTES = 64 * 1024
_COMMAND_LINE, _DICTIONARY = "the command line", "the settings"


def read_file(
    model: type[BaseModel], path: Path, *, ignores: Callable[[str], bool] = lambda key: False
) -> dict[str, Any]:
    """Return a YAML file's values by dotted key. An unknown key is refused, unless it `ignores` that."""
    text = read_text(path, limit=MAX_FILE_BYTES).replace("\xa0", " ")
    fields = dict(leaves(model))
    values: dict[str, Any] = {}
    root = compose(text, str(path))
    if root is None or (isinstance(root, ScalarNode) and not root.value):
        return values
    if not isinstance(root, MappingNode):
        raise UsageError(f"{path} must hold lines of `key: value`, with a space after each colon.")
    for key, node, line in _entries(root, "", fields):
        where = f"{path}, line {line}"
        if key not in fields and ignores(key):
            continue
        if key in values:
            raise UsageError(f"{where}: {key} is set twice. Keep one.")
        values[key] = _setting(key, node, _field(key, fields, where), where)
    return overlay(model, {}, values)


def read_words(model: type[BaseModel], words: Iterable[str]) -> dict[str, Any]:
    """Return the values of `key=value` words by dotted key."""
    values: dict[str, Any] = {}
    for word in words:
        key, value = read_word(model, word)
        values = overlay(model, values, {key: value})
    return values


def read_word(model: type[BaseModel], word: str) -> tuple[str, Any]:
    """Return the key and the value of one word. The key may be an entry's, such as env.options.g."""
    fields = dict(leaves(model))
    key, equals, text = word.partition("=")
    if not equals:
        raise UsageError(f"expected key=value, not {word!r}. See --help.")
    key, text = normal_key(key, fields), text.strip()
    field = _field(key, fields, _COMMAND_LINE)
    is_text = takes(field, str) and not takes(field, list)
    is_bare_entry = key not in fields and not text.startswith(("[", "{"))
    if (is_text or is_bare_entry) and not text.startswith(("'", '"')):
        node: Node = ScalarNode(None, text)  # A path may hold '#', ': ' or brackets.
    else:
        node = compose(text, key if key.startswith("env.options") else word) or ScalarNode(None, "")
    return key, _setting(key, node, field, _COMMAND_LINE)


def read_mapping(model: type[BaseModel], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of a dictionary, whose keys may be dotted or nested, by dotted key."""
    fields = dict(leaves(model))
    values: dict[str, Any] = {}
    for key, value in _items(settings, "", fields):
        if key in values:
            raise UsageError(f"{_DICTIONARY}: {key} is set twice. Keep one.")
        values[key] = _as_list_if_need_be(_plain(key, value), _field(key, fields, _DICTIONARY))
    return overlay(model, {}, values)


def _items(
    settings: Mapping[str, Any], prefix: str, fields: dict[str, FieldInfo]
) -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        key = normal_key(f"{prefix}{name}", fields)
        if isinstance(value, Mapping) and split_entry(key, fields)[0] not in fields:
            yield from _items(value, key + ".", fields)
        else:
            yield key, value


def _plain(key: str, value: Any) -> Any:
    """Return a value as a run's files will hold it, so that a resume sees the same."""

    def convert(other: Any) -> Any:
        return os.fspath(other) if isinstance(other, os.PathLike) else other.tolist()

    if isinstance(value, Mapping):
        return {_entry_name(key, name): _plain(key, item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(key, item) for item in value]
    try:
        return json.loads(json.dumps(value, default=convert))
    except (AttributeError, TypeError, ValueError) as error:
        raise UsageError(
            f"{key} must hold only numbers, text, lists and dictionaries, since it is saved with the run."
        ) from error


def _entry_name(key: str, name: object) -> str:
    if not isinstance(name, str):
        raise UsageError(
            f"{key} has an entry named {name}, and a run's files keep only names that are text. Put it in "
            "quotes if the environment takes it as text, or else give a list."
        )
    return name


def _entries(node: MappingNode, prefix: str, fields: dict[str, FieldInfo]) -> Iterator[tuple[str, Node, int]]:
    for name, value in node.value:
        key = normal_key(f"{prefix}{name.value}", fields)
        is_section = any(known.startswith(key + ".") for known in fields)
        if isinstance(value, MappingNode) and split_entry(key, fields)[0] not in fields and value.value:
            yield from _entries(value, key + ".", fields)
        elif not is_section or value.value:  # A section whose keys are all commented out is fine.
            yield key, value, name.start_mark.line + 1


def _field(key: str, fields: dict[str, FieldInfo], where: str) -> FieldInfo:
    whole, entry = split_entry(key, fields)
    if whole in fields and all(entry):
        return fields[whole]
    inside = [known for known in fields if known.startswith(key + ".")]
    if inside:
        layout = "" if where in (_COMMAND_LINE, _DICTIONARY) else " Indent them as `key: value`."
        raise UsageError(f"{where}: {key} is a section. Set one of its keys, such as {inside[0]}.{layout}")
    same_name = [known for known in fields if known.endswith("." + key)]
    raise UsageError(f"{where}: unknown setting {key}. {suggestion(key, same_name or fields)}")


def _setting(key: str, node: Node, field: FieldInfo, where: str) -> Any:
    return _as_list_if_need_be(_value(key, node, field, where), field)


def _as_list_if_need_be(value: Any, field: FieldInfo) -> Any:
    return [value] if takes(field, list) and isinstance(value, str | int | float) else value


def _value(key: str, node: Node, field: FieldInfo, where: str) -> Any:
    """Read a value as the key's type asks, so that `run.dir=007` is text and `run.steps=1e6` a number."""
    if isinstance(node, SequenceNode):
        return [_value(key, item, field, where) for item in node.value]
    if isinstance(node, MappingNode):
        items = {}
        for name, item in node.value:
            is_text = isinstance(name.value, str) and (name.style or as_number(name.value) is None)
            entry = _entry_name(key, name.value if is_text else _value(key, name, field, where))
            items[entry] = _value(key, item, field, where)
        if len(items) < len(node.value):
            raise UsageError(f"{where}: {key} names an entry twice. Keep one.")
        return items
    assert isinstance(node, ScalarNode)
    text: str = node.value
    if not node.style and text.startswith(CURLY_QUOTES):  # They would end up in a path.
        raise UsageError(f"{where}: {key} is in curly quotes. Use straight ones, or none.")
    if text.lower() in choices_of(field):
        return text.lower()
    if not node.style and text.lower() in NULLS:
        return None
    if takes(field, str) or (node.style and takes(field, dict)):
        return text
    if (takes(field, bool) or takes(field, dict)) and text.lower() in ("true", "false"):
        return text.lower() == "true"
    number = as_number(text)
    return text if number is None else number
