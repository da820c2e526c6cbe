# For PPO where all actions are continuous.
actor:
  max_lag: 0  # Walkers learn far less from the rollouts of an older policy.
learning:
  epochs: 10
  discount: 0.99
  gae_lambda: 0.95
  entropy_weight: 0.0
