"""Writing settings as text: YAML that reads back the same, --help, and single values."""

import io
import json
import textwrap
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from ruamel.yaml import YAML
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.representer import SafeRepresenter

from hpcrl.runtime.settings.credentials import hidden
from hpcrl.runtime.settings.fields import choices_of
from hpcrl.runtime.settings.schema import WITH_CREDENTIALS, flatten, leaves
from hpcrl.runtime.settings.yaml_nodes import CURLY_QUOTES, NULLS, as_number


class _Representer(SafeRepresenter):
    """Writes values so that `read_file`, which is more lenient than YAML, reads the same ones back."""

    def represent_text(self, text: str) -> ScalarNode:
        is_ambiguous = text.lower() in (*NULLS, "true", "false") or as_number(text) is not None
        style = "'" if is_ambiguous or text.startswith(CURLY_QUOTES) else None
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
    choices = f" One of: {', '.join(choices_of(field))}." if choices_of(field) else ""
    return f"{field.description}{choices}"


def show(value: Any) -> str:
    """Return a value as a user would type it, but without any credential."""
    value = hidden(value)
    return value if isinstance(value, str) and value else json.dumps(value, default=str, ensure_ascii=False)
