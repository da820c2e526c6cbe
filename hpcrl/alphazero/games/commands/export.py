"""`export`: the network as ONNX. It needs only the weights, and not the game."""

from collections.abc import Mapping
from typing import Any

from hpcrl.alphazero.games.config import BoardGameConfig, playing_config
from hpcrl.alphazero.games.onnx_model import to_onnx
from hpcrl.rl.export import write_onnx
from hpcrl.runtime.store.models import read_model


def export(run: str, out: str, given: Mapping[str, Any]) -> None:
    saved = read_model(run, "alphazero")
    playing_config(BoardGameConfig, saved.settings, given)
    weights = saved.model["weights"]
    shape, actions = ", ".join(map(str, weights["scale"].shape)), len(weights["policy.bias"])
    description = f"inputs [batch, {shape}] in; logits [batch, {actions}], value [batch] out."
    write_onnx(out, lambda: to_onnx(weights), description)
