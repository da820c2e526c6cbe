# For observations with a picture or a field, where an update costs far more than a step.
observation:
  standardise: true
sac:
  hidden: [64, 64]
  residual_width: 64
  rate: 1.0e-3
  discount: 0.99
  alpha: 0.1
  tau: 0.01
  policy_every: 2
  batch: 64
  buffer: 100_000
  warm_up: 500
  updates_per_step: 0.5
  final_updates_per_step: 0.25
ppo:
  batch: 256
  epochs: 4
  rate: 1.0e-3
collector:
  envs: 8
eval:
  every_steps: 10_000
  selection_episodes: 5
