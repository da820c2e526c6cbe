# The strategy game against the simple opponent: about two minutes on two cores.
run:
  dir: runs/strategy
  steps: 1_500_000
env:
  id: Strategy-v0
  options: {opponent: simple}
eval:
  every_seconds: 15
