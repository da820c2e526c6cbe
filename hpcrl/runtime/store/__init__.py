"""The files of a run: checkpoints, models and the run directory."""
