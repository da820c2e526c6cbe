"""The kernels of the search against the clock: PUCT on a graph of positions."""
