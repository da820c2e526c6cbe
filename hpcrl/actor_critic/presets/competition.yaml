# For agents that compete. A strong entropy bonus makes self-play converge where it would cycle (Rudolph et
# al. 2025, arXiv:2502.08938). It also biases the result, so it falls.
actor:
  max_lag: 0
  total_games: 128
  rollout: 32
model:
  width: 128
learning:
  epochs: 2
  final_rate_share: 0.02
  discount: 0.995
  gae_lambda: 0.9
  entropy_weight: 0.2
  final_entropy_share: 0.1
