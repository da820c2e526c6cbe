# The defaults of a run whose tasks are all Atari games.
run: {steps: 100_000}  # For each task.
model: {width: 32, window: 4, context: 4, image_encoder: keypoints, bins: 61, bin_limit: 4.5}
search: {simulations: 12}
collect: {games: 8, epsilon_steps: 10_000, hold: 2}
replay: {capacity: 15_000}
learning: {updates_per_step: 0.25, discount: 0.97, final_rate_share: 0.1}
loss: {value: 2, policy: 0.3}
eval: {episodes: 4}
