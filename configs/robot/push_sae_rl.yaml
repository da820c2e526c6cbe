# Push as SAE-RL trains it: no hindsight, and 10 environments, which takes 12 ranks. For its other observations:
#   observation.immeasurable=false observation.keypoints=true
#   observation.immeasurable=false observation.feature_points=true observation.autoencoder=runs/push-autoencoder
run:
  dir: runs/push-sae-rl
  steps: 1_000_000
env:
  id: PandaPush-v3
  max_steps: 100
algorithm:
  recipe: reference
observation:
  standardise: false
camera:
  marker: plate
sac:
  hindsight: false
  hidden: [256, 256]
  rate: 3.0e-4
  discount: 0.99
  alpha: 1.0
  warm_up: 100_000
eval:
  every_steps: 10_000
  selection_episodes: 5
