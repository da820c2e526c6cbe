# Pong from pixels with the defaults for Atari, in the 100,000 steps of Atari 100k. A step is four frames.
# For two cores; needs the atari extra.
run:
  dir: runs/unizero-pong
env:
  ids: [ALE/Pong-v5]
  options: {all_actions: false}  # The game's own six, as in that benchmark.
eval:
  every_steps: 20_000
