# For agents that compete.
actor:
  max_lag: 0
  total_games: 128
  rollout: 32
model:
  width: 128
learning:
  epochs: 2
  discount: 0.995
  gae_lambda: 0.9
  entropy_weight: 0.05
  final_entropy_share: 0.25
