# A maze whose straight way is a trap. Compare with evolution.diversity=0. Run it from the project's folder.
# Diversity helps where it can only move the means, and these have few weights in which to differ idly.
run:
  dir: runs/ncnes-trap
  updates: 100
env:
  id: examples.ncnes.trap:Trap-v0
policy:
  hidden: []
evolution:
  initial_deviation: 0.06
  deviation_rate: 0
  diversity: 0.1
test:
  episodes: 10
