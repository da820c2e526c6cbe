# For GPU and CPU nodes in one job:  sbatch jobs/mixed.slurm gomoku configs/gomoku/mixed.yaml
# The GPUs train and serve their node, and the CPU nodes play too, so the network suits a core as well.
# These sizes are reasoned from the CPU's speeds: they have not been tuned on a GPU.
run:
  dir: runs/gomoku-mixed
  steps: 200e6
board:
  size: 15
network:
  blocks: 8
  channels: 64
search:
  simulations: 64
  considered: 16
replay:
  window: 2_000_000
  start: 20_000
trainer:
  ranks: 1
  batch_size: 1024
  publish_every: 50
gate:
  simulations: 32
  pairs: 96
