"""Parsing untrusted YAML to nodes, and the spellings that stand for numbers and null."""

import itertools
import re

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from hpcrl.runtime.errors import UsageError

MAX_VALUES = 10_000  # Counted with aliases expanded.
MAX_DEPTH = 16
NULLS = ("", "~", "null", "none")
CURLY_QUOTES = tuple("\u201c\u201e\u2018")
_SLIPS = (
    (r"^ *\t", " Indent with spaces, not tabs."),
    (r"^```", " Remove the lines of backticks."),
    (r"^\s*[\w.]+(:\w|\s*=|\uff1a)", " Write `key: value`, with a space after the colon."),
)


def compose(text: str, source: str) -> Node | None:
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


def as_number(text: str) -> float | None:
    if text.lstrip("+-") in (".inf", ".nan"):  # YAML's spelling.
        text = text.replace(".", "")
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return None
