run: {steps: 240}
env: {ids: [CartPole-v1, Pendulum-v1]}
model: {width: 8, layers: 1, bins: 21}
search: {simulations: 3, samples: 3}
collect: {games: 4, steps: 6}
replay: {capacity: 400, priorities: error, reanalyze_share: 0.25}
learning: {batch: 8, updates_per_round: 2}
eval: {episodes: 2, max_steps: 20, every_updates: 6}
