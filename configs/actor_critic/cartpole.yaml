# CartPole in a few seconds.
run:
  dir: runs/cartpole
  steps: 1_000_000
env:
  id: CartPole-v1
eval:
  every_seconds: 1
