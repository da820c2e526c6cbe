# Laid over the preset of several agents where they see pictures, whose steps cost far more.
actor:
  total_games: 32
  rollout: 32
learning:
  epochs: 2
  minibatches: 4
