# The strategy game against the simple opponent: about three minutes on two cores.
run:
  dir: runs/strategy
  steps: 2_000_000
env:
  id: Strategy-v0
  options: {opponent: simple}
eval:
  every_seconds: 15
