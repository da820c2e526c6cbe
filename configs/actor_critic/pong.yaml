# Pong with the defaults for Atari: some minutes on two cores. Needs the atari extra. A step is four frames.
run:
  dir: runs/pong
  steps: 300_000
env:
  id: ALE/Pong-v5
  options: {sticky_actions: 0}  # As in the published score. The id has 0.25.
eval:
  every_seconds: 120
  episodes: 4
