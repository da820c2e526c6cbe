# For tasks whose observation and action have at most 6 numbers together, such as Pendulum.
observation:
  standardise: true
sac:
  hidden: [64, 64]
  residual_width: 32
  rate: 3.0e-3
  discount: 0.99
  alpha: 0.1
  tau: 0.02
  policy_every: 2
  batch: 64
  buffer: 1_000_000
  warm_up: 500
  updates_per_step: 1
  final_updates_per_step: 0.25
collector:
  steps: 25  # A message costs as much as several of such a task's steps and updates.
eval:
  every_steps: 10_000
  selection_episodes: 5
