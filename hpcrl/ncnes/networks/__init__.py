"""The policies: dense ones for any task, and the network for Atari, which alone needs numba."""
