"""Compiled tree search over arrays. Knows no game and no network."""
