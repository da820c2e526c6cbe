# For several agents that do not compete.
actor:
  max_lag: 0
  total_games: 32
  rollout: 50
learning:
  discount: 0.99
  gae_lambda: 0.9
  entropy_weight: 0.005
