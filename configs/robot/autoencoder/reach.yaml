# A narrow Basic autoencoder for ../reach_feature_points.yaml, which takes minutes on a CPU.
run:
  dir: runs/reach-autoencoder
  steps: 16_000
dataset:
  dir: runs/reach-images
model:
  points: 8
  width: 0.25
  background: mean
learning:
  batch: 16
  rate: 3.0e-3
  final_rate_share: 0.1
