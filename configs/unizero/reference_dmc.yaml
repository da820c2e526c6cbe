# Four DeepMind Control tasks from state, at LightZero's sizes: for 4 ranks with a GPU each. Needs the dmc extra.
run:
  dir: runs/unizero-reference-dmc
  steps: 1_600_000
  checkpoint_minutes: 30
env:
  ids:
    - dm_control/cartpole-swingup-v0
    - dm_control/cheetah-run-v0
    - dm_control/walker-walk-v0
    - dm_control/pendulum-swingup-v0
  action_repeat:
    dm_control/cartpole-swingup-v0: 4
    dm_control/cheetah-run-v0: 4
    dm_control/walker-walk-v0: 4
    dm_control/pendulum-swingup-v0: 8
model: {width: 768, layers: 4, heads: 24, window: 5, context: 2, dropout: 0.1, experts: 8, predict_change: false,
  token_shift: false}
search: {method: puct, simulations: 50, samples: 20}
collect: {games: 8, steps: 100, temperature_updates: 25_000, epsilon_steps: null}
replay: {capacity: 1_000_000, segment: 100}
learning: {batch: 64, updates_per_round: 200, rate: 1.0e-4, cosine_updates: 100_000, discount: 0.99, return_steps: 5,
  final_rate_share: 1, normalise_observations: false, normalise_rewards: false}
loss: {reward: 0.1, value: 0.1}
eval: {episodes: 3, every_updates: 4000}
