run:
  dir: runs/unizero
  seed: 0
  steps: 240
  updates: null
  minutes: null
  checkpoint_minutes: 5.0
  keep_checkpoints: 3
  init_from: null
  device: auto
  role_devices: {}
  workers_per_gpu: 4
  threads: null
  hang_minutes: 10.0
  log_seconds: 5.0
  progress: auto
  wandb_project: null
env:
  ids:
  - CartPole-v1
  - Pendulum-v1
  id: null
  options: {}
  action_repeat: {}
model:
  width: 8
  layers: 1
  heads: 2
  window: 2
  context: 2
  positions: learned
  dropout: 0.0
  experts: 0
  task_embedding: none
  task_channels: 96
  shared_heads: false
  predict_change: true
  image_encoder: cnn
  image_channels: 64
  image_layers: 6
  bins: 21
  bin_limit: 50.0
search:
  method: gumbel
  simulations: 3
  samples: 3
  considered: 16
  value_scale: 0.1
  dirichlet_alpha: 0.3
  dirichlet_weight: 0.25
collect:
  games: 4
  steps: 6
  episodes: null
  temperature: 0.25
  temperature_updates: null
  epsilon_steps: 20000
  final_epsilon: 0.02
  hold: 4.0
replay:
  capacity: 400
  priorities: error
  priority_exponent: 0.6
  importance_exponent: 0.4
  reanalyze_share: 0.25
  sweeps_per_round: 0.0
  sweep_windows: 160
  segment: 50
learning:
  batch: 8
  updates_per_step: 0.1
  updates_per_round: 2
  rate: 0.002
  cosine_updates: null
  weight_decay: 0.0001
  max_gradient_norm: 5.0
  target_rate: 0.05
  discount: 0.99
  return_steps: 10
  clip_rewards: null
  freeze: []
loss:
  latent: 10.0
  reward: null
  value: null
  policy: null
  continuation: 1.0
  entropy: null
  adaptive_entropy_updates: null
  label_smoothing: 0.0
tasks:
  batches: {}
  allocate: false
  weigh_by_return: false
  weigh_by_latent_loss: false
  score: rank
  reverse: true
  softmax: false
  first_temperature: 10.0
  last_temperature: 1.0
  temperature_updates: 10000
  temperature_fall: linear
eval:
  episodes: 2
  simulations: null
  max_steps: 20
  every_updates: 6
  seconds: 12000.0
  baselines: {}
