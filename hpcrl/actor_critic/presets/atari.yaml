# For PPO on Atari, where an update costs far more.
actor:
  rollout: 32
learning:
  epochs: 3
  minibatches: 4
  rate: 5.0e-4
  discount: 0.99
  gae_lambda: 0.9
  entropy_weight: 0.03  # At 0.01, Pong may stay at -21 while its values become exact.
