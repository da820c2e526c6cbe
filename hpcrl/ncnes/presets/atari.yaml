# For Atari. The rates and the deviation were chosen on Alien and SpaceInvaders.
policy:
  channels: 8
  reference_batch: 32
evolution:
  initial_range: 10
  initial_deviation: 0.6
  mean_rate: 3
  deviation_rate: 0.02  # A few samples say little about each of so many deviations, which would drift.
