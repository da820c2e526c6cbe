# For PPO on screens with discrete actions, where an update costs far more.
actor:
  rollout: 32
learning:
  epochs: 3
  minibatches: 4
  rate: 5.0e-4
  discount: 0.99
  gae_lambda: 0.9
