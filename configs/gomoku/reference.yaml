# The settings of initial-h/AlphaZero_Gomoku_MPI, whose author trained for 800 hours on two GPUs.
# docs/board-games.md lists where this still differs from it.
run:
  dir: runs/gomoku-reference
board:
  size: 11
  connect: 5
network:
  lines: false
  blocks: 19
  channels: 64
  history: 4
  shapes: false
  dilated: false
search:
  method: puct
  simulations: 400
  c_puct: 5
  unvisited: draw
  keep_subtree: true
  random_symmetry: true
  solver: false
selfplay:
  follow: best
  dirichlet_alpha: 0.3
  dirichlet_weight: 0.25
  noise_at: all
  sampled_moves: 12
  balanced: 0
  opening_stones: 0
  agree_draws: false
replay:
  window: 62_500 # Its 500,000 count each position under all 8 symmetries.
  start: 320 # Five batches, counted in the same way.
  reuse: 8
  recent: 1
  obvious: 1
  value_lambda: 1
trainer:
  batch_size: 512
  learning_rate: 1e-3
  weight_decay: 1e-4
  halve_at: null
  muon: false
  value_weight: 1
  averaging: 0
  shape_prior: false
gate:
  simulations: null
  pairs: 5 # Ten games at a time, but judged by the sequential test and not by a score of 0.55.
  max_pairs: 96
  effort: 0.2
monitor:
  games: 10
  playouts: 200
  increase: 100
  max_playouts: 10_000
  max_nodes: 0
