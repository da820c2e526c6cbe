"""Batched actor-critic with V-trace, after IMPALA and ELF (Tian et al. 2017, arXiv:1707.01067)."""
