# Eight games in one model, for 8 ranks with a GPU each. Needs the atari extra. A step is four frames.
# It is four_games.yaml with a larger model, search and batch, and five times the steps for each game.
run:
  dir: runs/unizero-atari
  steps: 4_000_000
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
  options: {all_actions: true}  # So that an action's number means the same move in every game.
model: {width: 256, layers: 2}
search: {simulations: 36}  # Two for each action.
collect: {games: 32}
replay: {capacity: 100_000}
learning: {batch: 128, rate: 5.0e-4}
eval: {every_steps: 200_000}
