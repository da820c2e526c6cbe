# Continuous actions, by sampled search.
run:
  dir: runs/pendulum-unizero
  steps: 100_000
env:
  ids: [Pendulum-v1]
