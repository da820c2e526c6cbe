# For PPO with a memory where all actions are continuous. A minibatch's steps are worked out one after
# another, so it has shorter rollouts and fewer minibatches than without a memory.
actor:
  max_lag: 0
learning:
  epochs: 6
  minibatches: 4
  rate: 2.0e-3
  discount: 0.99
  gae_lambda: 0.95
  entropy_weight: 0.002
