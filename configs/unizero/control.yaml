# Four DeepMind Control tasks from state in one model, with their defaults. For two cores; needs the dmc extra.
run:
  dir: runs/unizero-control
env:
  ids:
    - dm_control/cartpole-swingup-v0
    - dm_control/reacher-easy-v0
    - dm_control/ball_in_cup-catch-v0
    - dm_control/walker-walk-v0
eval:
  every_steps: 100_000
