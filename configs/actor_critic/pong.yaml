# Pong with the defaults for screens. Needs the atari extra. A step is four frames.
run:
  dir: runs/pong
  steps: 1_000_000
env:
  id: ALE/Pong-v5
