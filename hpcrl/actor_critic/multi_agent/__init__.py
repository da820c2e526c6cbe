"""Several agents in one environment, on the on-policy learner: their policies, self-play and scores."""
