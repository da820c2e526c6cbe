# Pong with the batch and the network that A2C usually has, which has not been trained to the end.
run:
  dir: runs/pong-reference
  steps: 10_000_000
env:
  id: ALE/Pong-v5
model:
  name: atari
  normalise_observations: false
actor:
  total_games: 16
  rollout: 5
learning:
  method: vtrace
  rate: 5.0e-4
  entropy_weight: 0.01
  value_weight: 0.5
  max_gradient_norm: 2.5
eval:
  every_seconds: 300
