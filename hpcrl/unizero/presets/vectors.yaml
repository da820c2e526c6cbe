# The defaults for discrete actions, where observations are neither screens nor boards.
model: {layers: 1, window: 4, context: 4, token_shift: true}
learning: {batch: 32, final_rate_share: 0.1}
