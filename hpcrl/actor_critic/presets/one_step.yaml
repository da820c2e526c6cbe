# For vtrace, capped and a method of your own, which take one optimiser step on each batch.
model:
  value_trunk: false
actor:
  rollout: 10
learning:
  rate: 2.0e-3
  adam_epsilon: 1.0e-3
  max_gradient_norm: null
  discount: 0.99
  entropy_weight: 0.003
  value_weight: 1.0
