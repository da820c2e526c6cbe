"""Studies: many runs in one job, by a grid or by tuning, and the report on them."""
