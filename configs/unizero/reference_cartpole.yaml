# LightZero's settings for CartPole, at which the speeds are compared. The defaults learn far sooner.
run:
  dir: runs/unizero-reference-cartpole
  steps: 200_000
env:
  ids: [CartPole-v1]
model: {width: 64, layers: 2, heads: 2, window: 5, context: 4, positions: rotary, dropout: 0.1, predict_change: false,
  token_shift: false}
search: {method: puct, simulations: 25}
collect: {games: 8, episodes: 8, epsilon_steps: null}
replay: {capacity: 1_000_000}
learning: {batch: 256, updates_per_step: 0.25, rate: 1.0e-4, discount: 0.997, return_steps: 5,
  final_rate_share: 1, normalise_observations: false, normalise_rewards: false}
eval: {episodes: 3, simulations: 50, every_updates: 1000}
