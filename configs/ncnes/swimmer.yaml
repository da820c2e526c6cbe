# A linear policy on normalised observations. Needs the mujoco extra.
run:
  dir: runs/ncnes-swimmer
  steps: 1e6
env:
  id: Swimmer-v5
policy:
  hidden: []
  normalise_observations: true
