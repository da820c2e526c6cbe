# SAE-RL's Push, from the full state, with hindsight.
run:
  dir: runs/push
  steps: 1_000_000
env:
  id: PandaPush-v3
  max_steps: 100
algorithm:
  recipe: reference  # The rates here were chosen, and measured, with it.
camera:
  marker: plate
sac:
  hidden: [128, 128]
  warm_up: 5000
  updates_per_step: 0.5
eval:
  every_steps: 20_000
  selection_episodes: 50
