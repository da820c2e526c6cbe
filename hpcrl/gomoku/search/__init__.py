"""Compiled Monte Carlo tree search, with a solver for forced wins."""
