# Push from the image positions of the cube, the target and the grasp point, and the hand's own state.
run:
  dir: runs/push-keypoints
  steps: 300_000
env:
  id: PandaPush-v3
observation:
  immeasurable: false
  keypoints: true
keypoints:
  links: [11]
camera:
  marker: plate
sac:
  hidden: [128, 128]
  warm_up: 5000
  updates_per_step: 0.75
eval:
  every_steps: 20_000
  selection_episodes: 40
