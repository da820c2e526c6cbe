# Eight DeepMind Control tasks from state in one model, for 8 ranks. Needs the dmc extra.
# It is control.yaml with a larger model and more steps.
run:
  dir: runs/unizero-dmc
  steps: 4_000_000
env:
  ids:
    - dm_control/cartpole-swingup-v0
    - dm_control/cheetah-run-v0
    - dm_control/walker-walk-v0
    - dm_control/pendulum-swingup-v0
    - dm_control/reacher-easy-v0
    - dm_control/ball_in_cup-catch-v0
    - dm_control/finger-spin-v0
    - dm_control/hopper-stand-v0
model: {width: 128, layers: 2}
learning: {rate: 1.0e-3}
eval: {every_steps: 200_000}
