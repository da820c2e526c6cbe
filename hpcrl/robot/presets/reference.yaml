# Stable-Baselines3's defaults, for algorithm.recipe=reference outside goal tasks.
observation:
  standardise: false
sac:
  hidden: [256, 256]
  residual_width: 0
  rate: 3.0e-4
  discount: 0.99
  alpha: 1
  tau: 0.005
  policy_every: 1
  batch: 256
  buffer: 1_000_000
  warm_up: 500
  updates_per_step: 1
eval:
  every_steps: 10_000
  selection_episodes: 5
