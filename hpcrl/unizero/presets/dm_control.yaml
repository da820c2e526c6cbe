# The defaults of a run whose tasks are all DeepMind Control's. A state is whole, so one observation is enough.
run: {steps: 250_000}  # For each task.
model: {width: 64, layers: 1, window: 1, context: 1}
collect: {games: 16, epsilon_steps: 4000, hold: 2}
learning: {batch: 128, discount: 0.97, return_steps: 3, final_rate_share: 0.1}
eval: {episodes: 5}
