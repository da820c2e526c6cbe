# The defaults for images of bytes, at least 36 by 36.
run: {steps: 100_000}  # For each task.
model: {width: 64, layers: 1, heads: 4, window: 4, context: 4, token_shift: true, bins: 301}
search: {simulations: 12}
collect: {games: 16, steps: 8, epsilon_steps: 10_000, hold: 2}
replay: {capacity: 50_000}
learning: {batch: 32, updates_per_step: 0.25, rate: 0.001, image_shift: 2, discount: 0.97, final_rate_share: 0.1}
loss: {latent: 2, value: 2, policy: 0.3}
eval: {episodes: 4}
