# For ../push_feature_points.yaml: under a minute on a CPU. Reach's settings miss the small target.
run:
  dir: runs/push-autoencoder-64
  steps: 12_000
dataset:
  dir: runs/push-images-64
model:
  name: shallow
  points: 8
  temperature: 0.2
  colour_filters: true
  background: mean
learning:
  batch: 16
  rate: 3.0e-3
  final_rate_share: 0.1
  colour_weight: 100
