"""Scoring models, during training and by the `eval` command."""
