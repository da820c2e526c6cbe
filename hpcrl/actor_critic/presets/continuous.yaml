# For PPO where all actions are continuous.
actor:
  max_lag: 0  # Walkers learn far less from the rollouts of an older policy.
  rollout: 128
learning:
  epochs: 10
  minibatches: 16
  rate: 5.0e-4
  discount: 0.99
  gae_lambda: 0.95
  entropy_weight: 0.002  # Without it, a walker may stop exploring while it only stands.
