# Eight games in one model, at LightZero's sizes: for 8 ranks with a GPU each. Needs the atari extra.
# A step is four frames. Each game's replay takes 5.8 GiB of its rank's memory.
run:
  dir: runs/unizero-reference-atari
  steps: 40_000_000
  checkpoint_minutes: 30
env:
  ids:
    - ALE/Pong-v5
    - ALE/MsPacman-v5
    - ALE/Seaquest-v5
    - ALE/Boxing-v5
    - ALE/Alien-v5
    - ALE/ChopperCommand-v5
    - ALE/Hero-v5
    - ALE/RoadRunner-v5
  options: {all_actions: true, sticky_actions: 0}  # As in LightZero. The ids have their own actions, and 0.25.
model:
  width: 768
  layers: 2
  heads: 8
  window: 10
  context: 4
  dropout: 0.1
  predict_change: false
  token_shift: false
  image_encoder: vit
  image_layers: 6
  bins: 101
  bin_limit: 50
search: {method: puct, simulations: 25}
# A round is one segment of each environment, so that no rank waits for another's long episodes.
collect: {games: 8, steps: 20, epsilon_steps: null}
replay: {capacity: 500_000, segment: 20}
learning: {batch: 128, updates_per_round: 80, rate: 1.0e-4, weight_decay: 0.01, discount: 0.997, return_steps: 5,
  final_rate_share: 1}
loss: {latent: 10, value: 0.5, policy: 1, adaptive_entropy_updates: 150_000}
eval: {episodes: 3, simulations: 50, every_updates: 10_000}
