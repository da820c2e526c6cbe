import argparse
import json
import shutil
import tempfile
from pathlib import Path

from tests import format1, launch

parser = argparse.ArgumentParser(description="Keep a tiny run of an application that has none yet.")
parser.add_argument("app")
parser.add_argument("settings", nargs="*", help="key=value, over tests/APP/tiny.yaml")
parser.add_argument("--code", type=Path, default=launch.ROOT, help="the checkout that writes the run")
arguments = parser.parse_intermixed_args()
app, code = arguments.app, arguments.code.absolute()

with tempfile.TemporaryDirectory() as scratch:
    options = {"cwd": scratch, "env": {"PYTHONPATH": str(code), "PYTHONDONTWRITEBYTECODE": "1"}}
    launch.run(f"hpcrl.{app}", code / f"tests/{app}/tiny.yaml", *arguments.settings, **options)
    launch.run(f"hpcrl.{app}", "export", f"runs/{app}", "model.onnx", **options)
    found = format1.outputs(Path(scratch, "model.onnx"), format1.BATCH)
    unwanted = shutil.ignore_patterns(".lock", "tensorboard")
    kept = shutil.copytree(Path(scratch, "runs", app), format1.RUNS / app, ignore=unwanted)
    rounded = {name: values.astype(float).round(6).tolist() for name, values in found.items()}
    (kept / format1.OUTPUTS).write_text(json.dumps(rounded) + "\n")
