# A plain Gumbel AlphaZero, frozen as the yardstick for the defaults: no line shapes, no solver, no averaging.
run:
  dir: runs/gomoku-baseline
network:
  lines: false
  blocks: 2
  channels: 32
  history: 1
  shapes: false
  dilated: false
search:
  simulations: 16
  method: gumbel
  considered: 8
  value_scale: 0.25
  random_symmetry: true
  solver: false
selfplay:
  follow: newest
  balanced: 0
  opening_stones: 0
  agree_draws: false
replay:
  window: 50_000
  recent: 1
  obvious: 1
  value_lambda: 1
  start: 1000
  reuse: 3.5
trainer:
  batch_size: 128
  learning_rate: 3e-3
  warmup_updates: 30
  weight_decay: 1e-2
  max_gradient_norm: 5
  publish_every: 20
  halve_at: null
  muon: false
  value_weight: 1
  averaging: 0
  shape_prior: false
gate:
  simulations: null
  pairs: 16
  max_pairs: 96
  false_promotions: 0.05
  effort: 0.2
monitor:
  games: 10
  playouts: 200
  max_playouts: 10_000
  max_nodes: 0
  effort: 0.04
