# Reach from the image positions of the target and the grasp point, and the hand's own state.
run:
  dir: runs/reach-keypoints
  steps: 100_000
env:
  id: PandaReachDense-v3
observation:
  immeasurable: false
  keypoints: true
  standardise: true
keypoints:
  links: [11]
camera:
  width: 64
  height: 64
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
