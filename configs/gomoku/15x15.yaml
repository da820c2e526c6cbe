# The tournament board. Add board.rule=standard or board.rule=renju for those leagues, and
# run.init_from=RUN to start from a model of another size.
run:
  dir: runs/gomoku-15x15
  steps: 500e6
board:
  size: 15
