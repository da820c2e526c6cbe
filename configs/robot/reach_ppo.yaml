# PPO on Reach from the full state, with the dense reward.
run:
  dir: runs/reach-ppo
  steps: 20_000
env:
  id: PandaReachDense-v3
algorithm:
  name: ppo
  recipe: reference  # The rates here were chosen, and measured, with it.
ppo:
  steps: 1024
  batch: 128
  rate: 3.0e-3
  discount: 0.95
  gae_lambda: 0.8
eval:
  every_steps: 2000
