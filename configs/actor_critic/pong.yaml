# Pong with the defaults for Atari: some minutes on two cores. Needs the atari extra. A step is four frames.
run:
  dir: runs/pong
  steps: 400_000
env:
  id: ALE/Pong-v5
eval:
  every_seconds: 100
  episodes: 4
