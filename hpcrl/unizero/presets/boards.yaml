# The defaults for small planes of booleans, such as MinAtar's.
run: {steps: 800_000}  # For each task.
model: {width: 64, layers: 1, window: 1, context: 1, egocentric_radius: 3}
collect: {games: 128, steps: 8, final_epsilon: 0.005}
learning: {batch: 128, updates_per_step: 0.03, rate: 0.0015, final_rate_share: 0.1, return_steps: 6}
loss: {latent: 1}
