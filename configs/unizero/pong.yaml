# Pong from pixels with the defaults for Atari, in the 100,000 steps of Atari 100k. A step is four frames.
# For two cores; needs the atari extra.
run:
  dir: runs/unizero-pong
env:
  ids: [ALE/Pong-v5]
  options: {sticky_actions: 0}  # As in that benchmark and in the published score. The id has 0.25.
eval:
  every_steps: 20_000
