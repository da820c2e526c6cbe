"""What the applications' learners share: normalisation, and noticing that a run does not learn."""
