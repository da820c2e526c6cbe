run:
  steps: 2000
env:
  max_steps: 50
evolution:
  processes: 3
  samples: 6
test:
  episodes: 3
