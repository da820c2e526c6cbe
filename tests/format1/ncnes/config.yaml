run:
  dir: runs/ncnes
  seed: 0
  steps: 600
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
env:
  id: CartPole-v1
  max_steps: 50
policy:
  hidden:
  - 16
  normalise_observations: false
  reference_batch: 128
evolution:
  processes: 3
  samples: 6
  update: recommended
  mean_rate: 1.0
  deviation_rate: 0.2
  diversity: 0.001
  decay: true
  repeats: 1
  grow_repeats: false
  initial_range: null
  initial_deviation: null
test:
  episodes: 3
  every: 3
parallel:
  mode: individual
  batch: 128
  shared_up_to: 16
