"""Small steps that every application's migration takes."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

Tree = dict[str, Any]
Settings = Mapping[str, Any]  # By dotted key, and already up to date.


def states(checkpoint: Tree, role: str) -> list[Tree]:
    """Return the states that the instances of a role saved."""
    by_index = checkpoint["roles"].get(role, {})
    return [by_index[index] for index in sorted(by_index, key=int)]


def messages(checkpoint: Tree, kind: str) -> Iterator[Tree]:
    """Yield the fields of the undelivered messages of one type."""
    for message in (checkpoint["mail"] or {}).values():
        if message["kind"] == kind:
            yield message["fields"]


def rename_messages(checkpoint: Tree, names: Mapping[str, str | None]) -> None:
    """Give undelivered messages their new types. Those whose type maps to None are dropped."""
    for number, message in list((checkpoint["mail"] or {}).items()):
        message["kind"] = names.get(message["kind"], message["kind"])
        if message["kind"] is None:
            del checkpoint["mail"][number]


def renamed(tree: Mapping[str, Any], rename: Mapping[str, str] | Callable[[str], str]) -> Tree:
    """Return a tree with other names for some of its entries."""
    if isinstance(rename, Mapping):
        return {rename.get(name, name): value for name, value in tree.items()}
    return {rename(name): value for name, value in tree.items()}


def with_updates(model: Tree) -> Tree:
    """Return a model whose count of updates is `updates`. The evaluator also stored it as `version`."""
    return renamed(model, {"version": "updates"})


def box(low: Any, high: Any) -> list[Any]:
    """Return the description of a Box with these arrays as its bounds."""
    bounds = [one.flat[0].item() if (one == one.flat[0]).all() else one.tolist() for one in (low, high)]
    return ["Box", list(low.shape), *bounds, str(low.dtype)]


def dotted(nested: Mapping[str, Any]) -> Tree:
    flat: Tree = {}
    for name, section in nested.items():
        is_section = isinstance(section, Mapping)
        flat |= {f"{name}.{key}": value for key, value in section.items()} if is_section else {name: section}
    return flat


def nested(values: Settings) -> Tree:
    tree: Tree = {}
    for key, value in values.items():
        section, dot, name = key.partition(".")
        if dot:
            tree.setdefault(section, {})[name] = value
        else:
            tree[key] = value
    return tree
