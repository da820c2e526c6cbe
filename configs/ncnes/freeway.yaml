# The paper's network, population, tests and budget: 100 million frames, or 5,000 generations.
# Needs the atari extra.
run:
  dir: runs/ncnes-freeway
  steps: 25e6
  updates: 5000
env:
  id: ALE/Freeway-v5
  options: {sticky_actions: 0}  # As in the paper. The id has 0.25.
policy:
  channels: 32
  reference_batch: 128
evolution:
  processes: 5
  samples: 15
  mirrored: false
  same_starts: false
  initial_deviation: 2
  mean_rate: 1
  deviation_rate: 0.2
test:
  share: null
