"""Replay, batches, losses, schedules and the balance between tasks."""
