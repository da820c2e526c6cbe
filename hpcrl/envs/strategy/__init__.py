"""A small real-time strategy game after ELF's MiniRTS. Importing this registers it with gymnasium."""

import gymnasium

STRATEGY_ID = "Strategy-v0"

gymnasium.register(
    STRATEGY_ID,
    entry_point=f"{__name__}.env:StrategyEnv",
    vector_entry_point=f"{__name__}.env:StrategyVectorEnv",
)
