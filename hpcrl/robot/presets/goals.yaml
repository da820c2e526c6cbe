# For tasks with goals that hindsight can replace.
observation:
  standardise: true
sac:
  hidden: [64, 64]
  residual_width: 0
  rate: 1.0e-3
  discount: 0.95
  alpha: 0.2
  tau: 0.005
  policy_every: 1
  batch: 256
  buffer: 1_000_000
  warm_up: 500
  updates_per_step: 1
eval:
  every_steps: 1000
  selection_episodes: 20
