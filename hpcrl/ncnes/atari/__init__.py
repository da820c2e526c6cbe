"""The Atari environment and network. Only `layers` and `network` need numba."""
