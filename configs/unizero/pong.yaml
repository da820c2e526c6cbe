# Pong from pixels, in the 100,000 steps of Atari 100k. A step is four frames. For two cores; needs the atari extra.
# Keypoints suit its few things on a still background, and leave out its score. Other games need the defaults.
run:
  dir: runs/unizero-pong
env:
  ids: [ALE/Pong-v5]
  options: {sticky_actions: 0}  # As in that benchmark and in the published score. The id has 0.25.
model: {width: 32, layers: 2, heads: 2, token_shift: false, image_encoder: keypoints, bins: 61, bin_limit: 4.5}
collect: {games: 8, steps: 16}
replay: {capacity: 15_000}
learning: {batch: 64, updates_per_step: 0.25, rate: 0.002}
loss: {latent: 10}
eval:
  every_steps: 20_000
