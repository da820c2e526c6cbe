# The defaults for continuous actions, where observations are neither screens nor boards.
run: {steps: 300_000}  # For each task.
model: {layers: 1, window: 4, context: 4, token_shift: true}
search: {simulations: 16, samples: 16}
collect: {games: 16, hold: 2}
# The policy learns from the actions that were sampled at the time, so old steps would hold it back.
replay: {capacity: 20_000}
learning: {batch: 64, final_rate_share: 0.1}
