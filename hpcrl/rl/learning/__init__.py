"""What the applications' learners share: normalisation, PPO, and noticing that a run does not learn."""
