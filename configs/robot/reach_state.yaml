# Reach from the full state, with the sparse reward and hindsight. These are the defaults, with a short budget.
run:
  dir: runs/reach-state
  steps: 10_000
env:
  id: PandaReach-v3
