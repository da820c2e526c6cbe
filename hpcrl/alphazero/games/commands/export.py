"""`export`: the network as ONNX. It needs only the model, and not the game."""

from collections.abc import Mapping
from typing import Any

from hpcrl.alphazero.games.config import BoardGameConfig, playing_config
from hpcrl.alphazero.games.networks.architecture import Architecture
from hpcrl.alphazero.games.networks.onnx_model import to_onnx
from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.rl.export import MASK_NOTE, with_action_mask, write_onnx
from hpcrl.runtime.store.models import read_model


def export(run: str, out: str, given: Mapping[str, Any]) -> None:
    saved = read_model(run, "alphazero")
    playing_config(BoardGameConfig, saved, given)
    snapshot = Snapshot.of_model(saved.model)
    architecture = Architecture(**snapshot.architecture)
    shape, actions = ", ".join(map(str, architecture.inputs)), architecture.actions
    description = f"inputs [batch, {shape}] in; logits [batch, {actions}], value [batch] out."
    plane_shows_every_action = architecture.point_actions and actions == architecture.points
    if plane_shows_every_action:
        write_onnx(out, lambda: to_onnx(snapshot, masked_by_plane=True), description)
    else:
        write_onnx(
            out, lambda: with_action_mask(to_onnx(snapshot), "logits", (actions,)), description + MASK_NOTE
        )
