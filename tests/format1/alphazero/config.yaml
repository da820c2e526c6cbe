run:
  dir: runs/alphazero
  seed: 0
  steps: 400
  updates: null
  minutes: null
  checkpoint_minutes: 5.0
  keep_checkpoints: 3
  init_from: null
  device: auto
  role_devices: {}
  inference: auto
  workers_per_gpu: 4
  all_reduce: auto
  cores: null
  threads: 1
  hang_minutes: 10.0
  log_seconds: 5.0
  log_steps: null
  progress: auto
  wandb_project: null
game:
  id: tic_tac_toe
network:
  blocks: 1
  channels: 8
search:
  simulations: 8
  method: gumbel
  considered: null
  value_scale: 0.4
  c_puct: 1.5
  unvisited: parent
  random_symmetry: true
  solver: true
selfplay:
  games: 8
  follow: newest
  balanced: 0.75
  dirichlet_alpha: 0.3
  dirichlet_weight: 0.25
  noise_at: root
  sampled_moves: 12
replay:
  window: 600
  recent: 0.4
  obvious: 0.1
  value_lambda: 0.6
  start: 100
  reuse: 3.0
  max_lag: 0.25
trainer:
  ranks: null
  batch_size: 32
  batch_by_ranks: false
  learning_rate: null
  halve_at: 10000
  muon: true
  value_weight: 4.0
  warmup_updates: 30
  weight_decay: 0.01
  max_gradient_norm: 5.0
  publish_every: 10
  averaging: 0.04
learning:
  rate: null
gate:
  simulations: 8
  pairs: 4
  max_pairs: 12
  false_promotions: 0.05
  effort: 0.1
  last_seconds: 60.0
monitor:
  simulations: null
  games: 2
  effort: 0.2
  every_seconds: null
  every_steps: null
