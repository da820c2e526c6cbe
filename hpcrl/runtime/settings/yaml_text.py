"""Reading settings from YAML files, `key=value` words and dictionaries, and writing them as text."""

import io
import itertools
import json
import os
import re
import textwrap
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.representer import SafeRepresenter

from hpcrl.runtime.errors import UsageError, suggestion
from hpcrl.runtime.settings.credentials import hidden
from hpcrl.runtime.settings.schema import WITH_CREDENTIALS, flatten, leaves, overlay, split_entry
from hpcrl.runtime.settings.text import read_text

MAX_FILE_BYTES = 64 * 1024
MAX_VALUES = 10_000  # Counted with aliases expanded.
MAX_DEPTH = 16
_COMMAND_LINE, _DICTIONARY = "the command line", "the settings"
_NULLS = ("", "~", "null", "none")
_CURLY_QUOTES = tuple("\u201c\u201e\u2018")
_SLIPS = (
    (r"^ *\t", " Indent with spaces, not tabs."),
    (r"^```", " Remove the lines of backticks."),
    (r"^\s*[\w.]+(:\w|\s*=|\uff1a)", " Write `key: value`, with a space after the colon."),
)


def read_file(
    model: type[BaseModel], path: Path, *, ignores: Callable[[str], bool] = lambda key: False
) -> dict[str, Any]:
    """Return a YAML file's values by dotted key. An unknown key is refused, unless it `ignores` that."""
    text = read_text(path, limit=MAX_FILE_BYTES).replace("\xa0", " ")
    fields = dict(leaves(model))
    values: dict[str, Any] = {}
    root = _compose(text, str(path))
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
    key, text = _normal(key, fields), text.strip()
    field = _field(key, fields, _COMMAND_LINE)
    is_text = _takes(field, str) and not _takes(field, list)
    is_bare_entry = key not in fields and not text.startswith(("[", "{"))
    if (is_text or is_bare_entry) and not text.startswith(("'", '"')):
        node: Node = ScalarNode(None, text)  # A path may hold '#', ': ' or brackets.
    else:
        node = _compose(text, key if key.startswith("env.options") else word) or ScalarNode(None, "")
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
        key = _normal(f"{prefix}{name}", fields)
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


class _Representer(SafeRepresenter):
    """Writes values so that `read_file`, which is more lenient than YAML, reads the same ones back."""

    def represent_text(self, text: str) -> ScalarNode:
        is_ambiguous = text.lower() in (*_NULLS, "true", "false") or _number(text) is not None
        style = "'" if is_ambiguous or text.startswith(_CURLY_QUOTES) else None
        return self.represent_scalar(
            "tag:yaml.org,2002:str", text, style=style if text.isprintable() else '"'
        )


_Representer.add_representer(str, _Representer.represent_text)


def to_yaml(config: BaseModel, *, with_credentials: bool = False) -> str:
    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.Representer = _Representer
    writer.default_flow_style = False
    writer.width = 4096
    writer.representer.sort_base_mapping_type_on_output = False
    writer.dump(config.model_dump(mode="json", context=WITH_CREDENTIALS if with_credentials else None), text)
    return text.getvalue().replace("\xa0", "\\_")  # Only ever within double quotes.


def describe(model: type[BaseModel], only: Iterable[str] | None = None, *, with_defaults: bool = True) -> str:
    """Return the keys with their defaults and meanings, for --help."""
    defaults = flatten(model, model().model_dump(mode="json"))
    lines = []
    for key, field in leaves(model):
        if only is None or key in only:
            lines.append(f"  {key}={show(defaults[key])}" if with_defaults else f"  {key}")
            lines.append(textwrap.indent(textwrap.fill(meaning(field), 92), " " * 8))
    return "\n".join(lines)


def meaning(field: FieldInfo) -> str:
    choices = f" One of: {', '.join(_choices(field))}." if _choices(field) else ""
    return f"{field.description}{choices}"


def show(value: Any) -> str:
    """Return a value as a user would type it, but without any credential."""
    value = hidden(value)
    return value if isinstance(value, str) and value else json.dumps(value, default=str)


def _compose(text: str, source: str) -> Node | None:
    """Parse to nodes. Nothing is constructed from tags, so a file can run no code."""
    too_much = UsageError(
        f"{source} expands to over {MAX_VALUES:,} values or nests too deep. Check its aliases."
    )
    # The parser's time grows with the square of the brackets that are open.
    if max(itertools.accumulate((mark in "[{") - (mark in "]}") for mark in text), default=0) > 4 * MAX_DEPTH:
        raise too_much
    try:
        root = YAML(typ="safe", pure=True).compose(text.expandtabs(4))
    except (YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        advice = "".join(advice for pattern, advice in _SLIPS if re.search(pattern, text, re.MULTILINE))
        raise UsageError(f"{source}{line}: not valid YAML: {problem}.{advice}") from error
    waiting = [(root, 0)]
    for _ in range(MAX_VALUES):
        if not waiting:
            return root
        node, depth = waiting.pop()
        if depth > MAX_DEPTH:
            break
        if node is not None and not str(node.tag).removeprefix("tag:yaml.org,2002:").isalpha():
            raise UsageError(f"{source}, line {node.start_mark.line + 1}: settings take no YAML tags.")
        if isinstance(node, MappingNode):
            waiting += [(part, depth + 1) for pair in node.value for part in pair]
        elif isinstance(node, SequenceNode):
            waiting += [(item, depth + 1) for item in node.value]
    raise too_much


def _normal(dotted: str, fields: dict[str, FieldInfo]) -> str:
    """Return a key in its own spelling. The name of an entry, such as env.options.KEY, stays as it is."""
    parts = [part.strip() for part in dotted.split(".")]
    normal = ".".join(part.lower().lstrip("-").replace("-", "_") for part in parts)
    key, entry = split_entry(normal, fields)
    return ".".join([key, *parts[len(parts) - len(entry) :]])


def _entries(node: MappingNode, prefix: str, fields: dict[str, FieldInfo]) -> Iterator[tuple[str, Node, int]]:
    for name, value in node.value:
        key = _normal(f"{prefix}{name.value}", fields)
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


def _annotations(annotation: Any) -> Iterator[Any]:
    yield typing.get_origin(annotation) or annotation
    if typing.get_origin(annotation) is not dict:
        for argument in typing.get_args(annotation):
            yield from _annotations(argument)


def _takes(field: FieldInfo, kind: type) -> bool:
    return any(part is kind for part in _annotations(field.annotation))


def _choices(field: FieldInfo) -> list[str]:
    return [part for part in _annotations(field.annotation) if isinstance(part, str)]


def _setting(key: str, node: Node, field: FieldInfo, where: str) -> Any:
    return _as_list_if_need_be(_value(key, node, field, where), field)


def _as_list_if_need_be(value: Any, field: FieldInfo) -> Any:
    return [value] if _takes(field, list) and isinstance(value, str | int | float) else value


def _value(key: str, node: Node, field: FieldInfo, where: str) -> Any:
    """Read a value as the key's type asks, so that `run.dir=007` is text and `run.steps=1e6` a number."""
    if isinstance(node, SequenceNode):
        return [_value(key, item, field, where) for item in node.value]
    if isinstance(node, MappingNode):
        items = {}
        for name, item in node.value:
            is_text = isinstance(name.value, str) and (name.style or _number(name.value) is None)
            entry = _entry_name(key, name.value if is_text else _value(key, name, field, where))
            items[entry] = _value(key, item, field, where)
        if len(items) < len(node.value):
            raise UsageError(f"{where}: {key} names an entry twice. Keep one.")
        return items
    assert isinstance(node, ScalarNode)
    text: str = node.value
    if not node.style and text.startswith(_CURLY_QUOTES):  # They would end up in a path.
        raise UsageError(f"{where}: {key} is in curly quotes. Use straight ones, or none.")
    if text.lower() in _choices(field):
        return text.lower()
    if not node.style and text.lower() in _NULLS:
        return None
    if _takes(field, str) or (node.style and _takes(field, dict)):
        return text
    if (_takes(field, bool) or _takes(field, dict)) and text.lower() in ("true", "false"):
        return text.lower() == "true"
    number = _number(text)
    return text if number is None else number


def _number(text: str) -> float | None:
    if text.lstrip("+-") in (".inf", ".nan"):  # YAML's spelling.
        text = text.replace(".", "")
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return None
