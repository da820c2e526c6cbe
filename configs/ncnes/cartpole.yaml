# The defaults: three processes of 16 samples, and a 4-16-2 network.
run:
  dir: runs/ncnes-cartpole
  steps: 1e6
env:
  id: CartPole-v1
