"""Writes docs/reference/settings.md from the settings' declarations: `make reference`."""

import json

from hpcrl.runtime import catalogue
from hpcrl.runtime.settings import Config, RunSettings
from hpcrl.runtime.settings.schema import flatten, is_fixed, leaves
from hpcrl.runtime.settings.yaml_text import meaning, show
from tests import launch

PAGE = launch.ROOT / "docs/reference/settings.md"
HEAD = """# Settings

Every key, with its default. Give keys as `key=value` or in YAML files, as
[the guide](../guide/runs.md#settings) describes. A key marked * shapes the saved state, so a resume cannot
change it. `make reference` writes this page from the code.
"""


class Shared(Config):
    run: RunSettings = RunSettings()


def defaults(model):
    return flatten(model, model().model_dump(mode="json"))


def table(model, keys, shown=None):
    rows, values = ["| Key | Default | Meaning |", "|---|---|---|"], defaults(model)
    for key, field in leaves(model):
        if key in keys:
            default = (shown or {}).get(key) or f"`{show(values[key])}`"
            text = meaning(field).translate({ord(mark): "\\" + mark for mark in "|*<"})
            rows.append(f"| `{key}`{'*' * is_fixed(field)} | {default} | {text} |")
    return "\n".join(rows) + "\n"


def compose():
    apps = [app for app in map(catalogue.find, catalogue.APPLICATIONS) if app]
    shared = defaults(Shared)
    varying = {key for key in shared if len({json.dumps(defaults(app.config)[key]) for app in apps}) > 1}
    parts = [HEAD, "## Every application\n", table(Shared, shared, dict.fromkeys(varying, "its own"))]
    for app in apps:
        training = defaults(app.config)
        own = {key for key in training if key not in shared or key in varying}
        parts += [f"## hpcrl.{app.name}\n", table(app.config, own)]
        for command in app.commands:
            if command.settings and (added := defaults(command.settings).keys() - training.keys()):
                parts += [f"`{command.name}` also takes:\n", table(command.settings, added)]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(compose())
