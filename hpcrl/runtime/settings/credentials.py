"""Keeping the credentials among an environment's options out of everything but the run's config.yaml."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

HIDDEN = "<hidden>"

# These match a name's words, joined by underscores.
_ALWAYS = re.compile(r"pass(word|wd|phrase|code)|(api|access|secret|private|licen[cs]e|ssh)_?key")
_AS_TEXT = re.compile(
    r"(secret|token|credential|cookie)s?($|_(id|key|string|value)$)"
    r"|(^|_)(auth|authori[sz]ation|bearer|pwd|pass|pw|pat|dsn|jwt|licen[cs]e)$|auth_key|connection_string"
)
_AS_LONG_TEXT = re.compile(r"keys?$")  # Most keys are short names of entries, as in obs_key=image.
_LONG_TEXT = re.compile(r"(?=.*\d)\S{8,}|\S{24,}|[a-z]{2}-\S+")
_IN_TEXT = re.compile(
    r"://[^/\s]*:[^/\s]*@|(key|token|secret|password|pwd|sig|signature)=\S"
    r"|^(bearer|basic) \S{8}|PRIVATE KEY-",
    re.IGNORECASE,
)


def hidden(value: Any, name: str = "") -> Any:
    """Return a setting's value with HIDDEN in place of each credential in it. `name` is the value's own."""
    if isinstance(value, Mapping) and not _is_credential("any text", name):
        return {key: hidden(item, str(key)) for key, item in value.items()}
    if isinstance(value, Mapping):
        return HIDDEN
    if isinstance(value, list):
        return [hidden(item, name) for item in value]
    return HIDDEN if _is_credential(value, name) else value


def hidden_keys(value: Any, key: str) -> Iterator[str]:
    """Yield the dotted keys, from `key` down, whose values have been hidden."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from hidden_keys(item, f"{key}.{name}")
    elif isinstance(value, list):
        if any(any(hidden_keys(item, key)) for item in value):
            yield key
    elif isinstance(value, str) and value == HIDDEN:
        yield key


def restored(value: Any, original: Any) -> Any:
    """Return `value` with what was hidden in it taken from `original`, where that has it."""
    if isinstance(value, Mapping) and isinstance(original, Mapping):
        return {key: restored(item, original.get(key)) for key, item in value.items()}
    return original if original is not None and any(hidden_keys(value, "value")) else value


def _is_credential(value: Any, name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z0-9]+", "_", name).lower()
    if not isinstance(value, str):
        return type(value) is int and bool(_ALWAYS.search(words))
    return bool(value) and bool(
        _ALWAYS.search(words)
        or _AS_TEXT.search(words)
        or (_AS_LONG_TEXT.search(words) and _LONG_TEXT.fullmatch(value))
        or _IN_TEXT.search(value)
    )
