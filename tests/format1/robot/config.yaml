run:
  dir: runs/robot
  seed: 0
  steps: 200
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
  id: Pendulum-v1
  options: {}
  max_steps: 20
observation:
  measurable: true
  immeasurable: true
  keypoints: false
  feature_points: false
  autoencoder: null
  frames: 1
  standardise: null
keypoints:
  bodies: null
  links:
  - 4
  - 5
  - 11
camera:
  width: 256
  height: 256
  antialias: 2
  target:
  - 0.0
  - -0.1
  - 0.0
  distance: 0.7
  yaw: 45.0
  pitch: -35.0
  marker: task
  meshes: fine
algorithm:
  name: sac
sac:
  hindsight: null
  relabelled: 4
  hidden:
  - 8
  - 8
  rate: null
  discount: null
  alpha: null
  target_entropy: null
  tau: 0.005
  batch: 16
  buffer: 5000
  warm_up: 100
  updates_per_step: 1.0
ppo:
  hidden:
  - 64
  - 64
  rollout: 2048
  batch: 64
  epochs: 10
  rate: 0.0003
  discount: 0.99
  gae_lambda: 0.95
  clip: 0.2
  value_weight: 0.5
  entropy_weight: 0.0
  max_gradient_norm: 0.5
collector:
  envs: 1
  steps: 10
eval:
  episodes: 4
  max_steps: 10000
  every_steps: 300
  selection_episodes: 2
  last_seconds: 120.0
dataset:
  sequences: 1000
  frames: 10
  episode_steps: 20
  gap: 0
