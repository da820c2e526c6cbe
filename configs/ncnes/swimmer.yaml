# A linear policy. Needs the mujoco extra.
run:
  dir: runs/ncnes-swimmer
  steps: 1e6
env:
  id: Swimmer-v5
policy:
  hidden: []
