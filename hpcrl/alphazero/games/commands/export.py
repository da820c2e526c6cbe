"""`export`: the network as ONNX. It needs only the weights, and not the game."""

from collections.abc import Mapping
from typing import Any

from hpcrl.alphazero.games.config import BoardGameConfig, playing_config
from hpcrl.alphazero.games.onnx_model import shows_legal_actions, to_onnx
from hpcrl.rl.export import MASK_NOTE, with_action_mask, write_onnx
from hpcrl.runtime.store.models import read_model


def export(run: str, out: str, given: Mapping[str, Any]) -> None:
    saved = read_model(run, "alphazero")
    playing_config(BoardGameConfig, saved.settings, given)
    weights = saved.model["weights"]
    shape, actions = ", ".join(map(str, weights["scale"].shape)), len(weights["policy.bias"])
    description = f"inputs [batch, {shape}] in; logits [batch, {actions}], value [batch] out."
    if shows_legal_actions(weights):
        write_onnx(out, lambda: to_onnx(weights, masked_by_plane=True), description)
    else:
        write_onnx(
            out, lambda: with_action_mask(to_onnx(weights), "logits", (actions,)), description + MASK_NOTE
        )
