# SAE-RL's Push with its camera and its episodes, learnt as push_keypoints.yaml is. push_sae_rl.yaml has SAE-RL's
# own learner. For its other observations:
#   observation.immeasurable=false observation.keypoints=true
#   observation.immeasurable=false observation.feature_points=true observation.autoencoder=runs/push-autoencoder
run:
  dir: runs/push-reference
  steps: 1_000_000
env:
  id: PandaPush-v3
  max_steps: 100
camera:
  marker: plate
sac:
  hidden: [128, 128]
  warm_up: 5000
  updates_per_step: 0.75
eval:
  every_steps: 20_000
  selection_episodes: 40
