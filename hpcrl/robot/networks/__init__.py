"""SAC's networks: in plain torch, and compiled where they are dense. PPO's are in `rl.on_policy`."""
