"""Batches of stored positions, and the update. Only trainers import these, since they need torch."""
