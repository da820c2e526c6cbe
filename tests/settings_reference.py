"""Writes docs/settings.md from the settings' declarations: `make reference`."""

from collections import defaultdict
from typing import NamedTuple

from hpcrl.runtime import catalogue
from hpcrl.runtime.runner.resolve import new_config
from hpcrl.runtime.settings.schema import flatten, is_fixed, leaves
from hpcrl.runtime.settings.yaml_text import meaning, show
from tests import launch

PAGE = launch.ROOT / "docs/settings.md"
HEAD = """# Settings

Every key, with its default on the application's default task. Many defaults follow the task, and
`hpcrl APP config env.id=ID` prints them. Give keys as `key=value` or [in YAML files](runs.md#settings).
A resume cannot change a key marked *. `make reference` writes this page from the code.
"""
BOARD_GAMES = ["gomoku", "alphazero"]
EVERY, TASKS, BOARDS = "Every application", "Environments and evaluation", "Board games"


class Row(NamedTuple):
    key: str
    fixed: bool
    default: str
    meaning: str
    commands: tuple[str, ...] = ()  # Those that take it, where training does not.


def rows_of_model(model, values):
    values = flatten(model, values.model_dump(mode="json"))
    return [Row(key, is_fixed(field), show(values[key]), meaning(field)) for key, field in leaves(model)]


def rows_of_app(app):
    """A null is shown as it is declared, and any other default as a new run gets it."""
    declared = rows_of_model(app.config, app.config())
    resolved = rows_of_model(app.config, new_config(app, {}))
    rows = [own if own.default == "null" else new for own, new in zip(declared, resolved, strict=True)]
    training, commands = {row.key for row in rows}, defaultdict(tuple)
    for command in app.commands:
        for row in rows_of_model(command.settings, command.settings()) if command.settings else ():
            if row.key not in training:
                commands[row] += (command.name,)
    return rows + [row._replace(commands=names) for row, names in commands.items()]


def line(row, apps=()):
    text = row.meaning.translate({ord(mark): "\\" + mark for mark in "|*<"})
    if row.commands:
        text += f" Only for {', '.join(f'`{name}`' for name in row.commands)}."
    cells = [f"`{row.key}`{'*' * row.fixed}", f"`{row.default}`", text, *([", ".join(apps)] if apps else [])]
    return f"| {' | '.join(cells)} |"


def compose():
    rows = {name: rows_of_app(catalogue.find(name)) for name in catalogue.APPLICATIONS}
    sections = {title: {} for title in (EVERY, TASKS, BOARDS, *rows)}
    for name, own in rows.items():
        for row in own:
            apps = [app for app in rows if row in rows[app]]
            if len(apps) == len(rows):
                sections[EVERY][row] = line(row)
            elif apps == BOARD_GAMES:
                sections[BOARDS][row] = line(row)
            elif len(apps) > 1 and row.key.startswith(("env.", "eval.")):
                sections[TASKS][row] = line(row, apps)
            else:
                sections[name][row] = line(row)
    sections[TASKS] = dict(sorted(sections[TASKS].items()))
    return "\n".join([HEAD, *(section(title, lines.values()) for title, lines in sections.items())])


def section(title, lines):
    columns = ["Key", "Default", "Meaning", *(["In"] if title == TASKS else [])]
    head = [f"## {title}", ""]
    if title in launch.APPS:
        shared = BOARDS if title in BOARD_GAMES else TASKS
        head += [f"See also [{shared.lower()}](#{shared.lower().replace(' ', '-')}).", ""]
    return "\n".join([*head, f"| {' | '.join(columns)} |", "|---" * len(columns) + "|", *lines, ""])


if __name__ == "__main__":
    PAGE.write_text(compose())
