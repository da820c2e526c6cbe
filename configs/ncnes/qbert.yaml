# Qbert with the defaults for Atari. Needs the atari extra.
run:
  dir: runs/ncnes-qbert
  minutes: 45
env:
  id: ALE/Qbert-v5
