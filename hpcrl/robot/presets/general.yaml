# For tasks that no other preset suits, such as MuJoCo's walkers.
observation:
  standardise: true
sac:
  hidden: [128, 128]
  residual_width: 64
  rate: 1.0e-3
  discount: 0.99
  alpha: 0.1
  tau: 0.01
  policy_every: 2
  batch: 256
  buffer: 1_000_000
  warm_up: 500
  updates_per_step: 1
  final_updates_per_step: 0.25
eval:
  every_steps: 10_000
  selection_episodes: 5
