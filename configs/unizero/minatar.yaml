# Three MinAtar games in one model, with the defaults. For two cores; needs the minatar extra.
run:
  dir: runs/unizero-minatar
env:
  ids: [MinAtar/Breakout-v1, MinAtar/Freeway-v1, MinAtar/SpaceInvaders-v1]
eval:
  every_steps: 240_000
