# CartPole in a few seconds.
run:
  dir: runs/cartpole
  steps: 1_000_000
env:
  id: CartPole-v1
actor:
  rollout: 32
learning:
  rate: 3.0e-3
  discount: 0.98
  reward_scale: 0.1  # Values of up to 50 would saturate the layers that they share with the policy.
eval:
  every_seconds: 1
