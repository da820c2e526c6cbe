# For nodes with GPUs:  sbatch jobs/gpu.slurm gomoku configs/gomoku/gpu.yaml
# These are the sizes that tests/benchmarks/gpu.py measures. They have not been tuned on a GPU.
run:
  dir: runs/gomoku-gpu
  steps: 200e6
board:
  size: 15
network:
  blocks: 8
  channels: 64
search:
  simulations: 32
selfplay:
  games: 256
replay:
  window: 2_000_000
  start: 20_000
trainer:
  ranks: 1
  batch_size: 1024
