"""The trainer role and its parts: collecting, learning and evaluating, a task at a time."""
