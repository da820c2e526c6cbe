"""Ranks, roles, messages, settings, checkpoints and metrics. Knows no application."""
