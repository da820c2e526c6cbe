"""Keeping the credentials among an environment's options out of everything but the run's config.yaml."""

import re
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

HIDDEN = "<hidden>"
_PLACEHOLDER = re.compile(r"<hidden(:[0-9a-f]{4})?>")

# These match a name's words, joined by underscores.
_ALWAYS = re.compile(r"pass(word|wd|phrase|code)|(api|access|secret|private|licen[cs]e|ssh)_?key")
_AS_TEXT = re.compile(
    r"(^|_)(o?auth|authori[sz]ation|bearer|pwd|pass|pw|pat|dsn|jwt)$|auth_key|connection_string"
    r"|credentials?($|_(id|key|string|value)$)"
)
# These are credentials unless they are short, as in start_token=red.
_AS_MOST_TEXT = re.compile(r"(secret|token|cookie)s?($|_(id|key|string|value)$)|(^|_)licen[cs]e$")
SHORT = 12
_AS_LONG_TEXT = re.compile(r"keys?$")  # Most keys are short names of entries, as in obs_key=image.
_LONG_TEXT = re.compile(r"(?=.*\d)\S{8,}|\S{24,}|[a-z]{2}-\S+")
_IN_TEXT = re.compile(
    r"(?<=://)([^/\s]+|[^/\s]*:\S*)@|(key|token|secret|password|pwd|sig|signature)=[^&\s]+"
    r"|--(api.?key|token|secret|password) \S+|^(bearer|basic) \S{8,}|(?s:.*PRIVATE KEY-.*)"
    r"|\b(gh[pousr]_|hf_|sk-)[\w-]{20,}",
    re.IGNORECASE,
)


def hidden(value: Any, name: str = "") -> Any:
    """Return a setting's value with a placeholder for each credential in it. `name` is the value's own."""
    if isinstance(value, Mapping):
        is_secret = _placeholder("a text of any length", name) is not None
        return HIDDEN if is_secret else {key: hidden(item, str(key)) for key, item in value.items()}
    if isinstance(value, list):  # In a command's words, an option names the word after it.
        names = [item if str(item).startswith("--") and "=" not in item else name for item in [name, *value]]
        return [hidden(item, own) for item, own in zip(value, names, strict=False)]
    return _placeholder(value, name) or value


def hidden_keys(value: Any, key: str) -> Iterator[str]:
    """Yield the dotted keys, from `key` down, whose values have been hidden."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from hidden_keys(item, f"{key}.{name}")
    elif isinstance(value, list):
        if any(any(hidden_keys(item, key)) for item in value):
            yield key
    elif isinstance(value, str) and _PLACEHOLDER.fullmatch(value):
        yield key


def restored(value: Any, original: Any) -> Any:
    """Return `value` with what was hidden in it taken from `original`, where that has it."""
    if isinstance(value, Mapping) and isinstance(original, Mapping):
        return {key: restored(item, original.get(key)) for key, item in value.items()}
    return original if original is not None and any(hidden_keys(value, "value")) else value


def _placeholder(value: Any, name: str) -> str | None:
    """Return what stands for a credential, or None if the value is not one.

    A certain credential may be renewed, and the task stays the same. What may also choose the task, such as
    level_key=level_01 or a URL's host, leaves a short checksum, so that two tasks do not pass for one.
    """
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z0-9]+", "_", name).lower()
    if not isinstance(value, str):
        return HIDDEN if type(value) is int and _ALWAYS.search(words) else None
    if not value or _PLACEHOLDER.fullmatch(value):
        return None
    if _ALWAYS.search(words) or _AS_TEXT.search(words):
        return HIDDEN
    if _AS_MOST_TEXT.search(words):
        return _with_checksum(value) if len(value) <= SHORT else HIDDEN
    if _IN_TEXT.search(value):
        return _with_checksum(_IN_TEXT.sub("", value))
    return _with_checksum(value) if _AS_LONG_TEXT.search(words) and _LONG_TEXT.fullmatch(value) else None


def _with_checksum(text: str) -> str:
    return f"<hidden:{zlib.crc32(text.encode(errors='replace')) & 0xFFFF:04x}>"
