"""The autoencoder's files in format 1."""

ADDED_KEYS = {"dataset.by_episode": False}
