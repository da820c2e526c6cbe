# Reach from an autoencoder's feature points and the hand's own state. First:
#   mpiexec -n 2 hpcrl robot collect runs/reach-images configs/robot/reach_feature_points.yaml
#   mpiexec -n 2 hpcrl robot.autoencoder configs/robot/autoencoder/reach.yaml
run:
  dir: runs/reach-feature-points
  steps: 100_000
env:
  id: PandaReachDense-v3
observation:
  immeasurable: false
  feature_points: true
  autoencoder: runs/reach-autoencoder
  standardise: true
keypoints:
  links: [11]
camera:
  width: 64
  height: 64
  antialias: 1
  target: [0, 0, 0.15]  # The middle of the goals.
  distance: 0.55
  marker: ball  # The task's own is under 4 pixels wide.
  meshes: coarse
dataset:  # Single frames, far apart: a frame costs more than the steps between.
  sequences: 2400
  frames: 1
  gap: 10
algorithm:
  name: ppo  # An image hides the target's depth. PPO learns to search along the line of sight sooner than SAC.
  recipe: reference  # The rates here were chosen, and measured, with it.
ppo:
  steps: 1024
  batch: 128
  rate: 1.0e-3
  discount: 0.98
  gae_lambda: 0.8
eval:
  every_steps: 6000
  selection_episodes: 50
