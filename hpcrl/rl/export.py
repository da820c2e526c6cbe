"""What every `export` command ends with."""

from collections.abc import Callable

from hpcrl.runtime.comm import launcher
from hpcrl.runtime.errors import say
from hpcrl.runtime.store.files import output_path, write_output


def write_onnx(out: str, to_onnx: Callable[[], bytes], description: str) -> None:
    """Check the path on every rank. The first builds the model, writes it and describes it."""
    path = output_path(out, ".onnx")
    if launcher.rank() == 0:
        write_output(path, to_onnx())
        say(f"Wrote {path}: {description}")
