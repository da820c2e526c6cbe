run:
  dir: runs/gomoku
  seed: 0
  steps: 300
  updates: null
  minutes: null
  checkpoint_minutes: 5.0
  keep_checkpoints: 3
  init_from: null
  device: auto
  role_devices: {}
  workers_per_gpu: 4
  threads: 1
  hang_minutes: 10.0
  log_seconds: 5.0
  progress: auto
board:
  size: 6
  connect: 4
  rule: freestyle
network:
  blocks: 1
  channels: 4
  history: 1
search:
  simulations: 8
  method: gumbel
  considered: 8
  value_scale: 0.25
  c_puct: 1.5
  unvisited: parent
  keep_subtree: false
  random_symmetry: true
selfplay:
  games: 2
  follow: newest
  dirichlet_alpha: 0.3
  dirichlet_weight: 0.25
  noise_at: root
  sampled_moves: 12
replay:
  window: 200
  start: 100
  reuse: 3.5
  records: null
trainer:
  ranks: null
  batch_size: 32
  learning_rate: 0.003
  warmup_updates: 30
  weight_decay: 0.01
  max_gradient_norm: 5.0
  publish_every: 10
gate:
  simulations: null
  pairs: 2
  max_pairs: 12
  false_promotions: 0.05
  effort: 0.2
monitor:
  simulations: null
  games: 2
  playouts: 20
  increase: null
  max_playouts: 10000
  effort: 0.2
