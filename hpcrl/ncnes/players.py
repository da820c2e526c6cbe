"""Choosing the player for a task."""

from typing import TYPE_CHECKING

from hpcrl.envs import construction
from hpcrl.ncnes.config import NcnesConfig
from hpcrl.ncnes.dense_player import DensePlayer

if TYPE_CHECKING:
    from hpcrl.ncnes.atari_player import AtariPlayer


def make_player(config: NcnesConfig) -> "DensePlayer | AtariPlayer":
    if not construction.is_atari(config.env.id):
        return DensePlayer(config)
    from hpcrl.ncnes.atari_player import AtariPlayer  # Late, since only Atari needs numba.

    return AtariPlayer(config)


def compile_kernels(config: NcnesConfig) -> None:
    if construction.is_atari(config.env.id):
        from hpcrl.ncnes.atari_layers import compile_all

        compile_all()
