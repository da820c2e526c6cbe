run: {steps: 1500, threads: 1}
game: {id: tic_tac_toe}
network: {blocks: 1, channels: 8}
search: {simulations: 8}
selfplay: {games: 8}
replay: {window: 600, start: 100}
trainer: {batch_size: 32, publish_every: 10}
gate: {pairs: 4, max_pairs: 12}
monitor: {games: 2, effort: 0.2}
