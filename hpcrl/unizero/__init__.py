"""Multi-task UniZero: one transformer world model that plans for many tasks."""
