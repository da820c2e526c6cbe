"""Atari games with true rewards, on two emulators: `vector` for many games at once, `seeded` for one.

The observation is the last four images [4, 84, 84] in uint8, oldest first (Mnih et al. 2015). An image is
the maximum of two consecutive frames, in grey. The images from before an episode began are black.
"""

import re
from pathlib import Path
from types import ModuleType

from hpcrl.runtime.errors import UsageError, import_extra

FRAMES_PER_STEP = 4
MAX_FRAMES = 108_000  # Half an hour of play.
OBSERVATION_SHAPE = (4, 84, 84)
SEED_LIMIT = 2**31 - 2**16  # The emulator takes 32-bit seeds, and game k of a vector adds k.


def looks_like_atari(env_id: str) -> bool:
    """Tell by the name alone, which works without ale-py. `construction.is_atari` asks the registry."""
    return bool(re.search(r"(^|:)ALE/|NoFrameskip-v\d+$", env_id))


def find_rom(game: str) -> tuple[ModuleType, Path]:
    """Return ale-py and the file of a game that it can play. On any other, it would end the process."""
    ale = import_extra("ale_py", "atari")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)  # Or every rank prints the emulator's banner.
    rom = ale.roms.get_rom_path(game)
    if not ale.ALEInterface.isSupportedROM(rom):
        raise UsageError(f"the emulator cannot play {game} with one player. Choose another env.id.")
    return ale, rom
