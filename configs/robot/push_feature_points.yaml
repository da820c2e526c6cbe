# Push from an autoencoder's feature points and the hand's own state. First:
#   mpiexec -n 2 hpcrl robot collect runs/push-images-64 configs/robot/push_feature_points.yaml
#   mpiexec -n 2 hpcrl robot.autoencoder configs/robot/autoencoder/push.yaml
run:
  dir: runs/push-feature-points
  steps: 120_000
env:
  id: PandaPush-v3
observation:
  immeasurable: false
  feature_points: true
  autoencoder: runs/push-autoencoder-64
keypoints:
  links: [11]
camera:
  width: 64
  height: 64
  antialias: 1
  target: [0, 0, 0]
  distance: 0.55
  yaw: 90  # From the front and from low down, the hand seldom hides the cube.
  pitch: -25
  marker: plate
  meshes: coarse
dataset:  # Single frames, some steps apart.
  sequences: 4000
  frames: 1
  gap: 6
sac:
  hidden: [128, 128]
  warm_up: 5000
  updates_per_step: 1
eval:
  every_steps: 20_000
  selection_episodes: 40
