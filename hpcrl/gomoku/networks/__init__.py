"""The policy and value networks, and their input planes."""
