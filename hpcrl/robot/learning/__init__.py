"""SAC's replay buffer and its update."""
