# Continuous actions, by sampled search.
run:
  dir: runs/pendulum-unizero
  steps: 60_000
env:
  ids: [Pendulum-v1]
