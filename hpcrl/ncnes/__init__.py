"""Negatively correlated natural evolution strategies (Yang et al. 2021)."""
