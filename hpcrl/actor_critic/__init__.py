"""Batched actor-critic over many games, after ELF (Tian et al. 2017, arXiv:1707.01067)."""
