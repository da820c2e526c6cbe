# The update and the defaults of the authors' code. Give it after a task's file. It barely learns CartPole.
policy:
  normalise_observations: false
  channels: 32
  reference_batch: 128
evolution:
  processes: 5
  samples: 15
  mirrored: false
  same_starts: false
  update: reference
  mean_rate: 0.2
  deviation_rate: 0.1
  diversity: 1e-5
  initial_range: 10
  initial_deviation: 2
test:
  share: null
parallel:
  mode: population
