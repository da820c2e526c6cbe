# For PPO with a memory where all actions are continuous. A minibatch's steps are worked out one after
# another, so rollouts are shorter and minibatches fewer than without a memory.
actor:
  max_lag: 0
  rollout: 32
learning:
  epochs: 8
  minibatches: 2
  rate: 2.0e-3
  discount: 0.99
  gae_lambda: 0.95
  entropy_weight: 0.002
