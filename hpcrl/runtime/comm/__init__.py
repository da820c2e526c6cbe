"""Ranks, their hardware, and the messages between them."""
