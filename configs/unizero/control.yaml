# Eight DeepMind Control tasks from state in one model, with the defaults. For two cores; needs the dmc extra.
run:
  dir: runs/unizero-control
env:
  ids:
    - dm_control/cartpole-swingup-v0
    - dm_control/reacher-easy-v0
    - dm_control/ball_in_cup-catch-v0
    - dm_control/walker-walk-v0
    - dm_control/cheetah-run-v0
    - dm_control/finger-spin-v0
    - dm_control/hopper-stand-v0
    - dm_control/pendulum-swingup-v0
