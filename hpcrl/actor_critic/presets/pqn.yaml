# For PQN.
actor:
  rollout: 16
  greedy: true
  epsilon: 0.01
  exploration_steps: null
learning:
  epochs: 1
  minibatches: 12
  rate: 1.0e-3
  adam_epsilon: 1.0e-8
  max_gradient_norm: 10
  discount: 0.99
  gae_lambda: 0.7
