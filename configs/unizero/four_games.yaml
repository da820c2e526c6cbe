# Four Atari games in one model, with the defaults and 100,000 steps each. For two cores; needs the atari extra.
run:
  dir: runs/unizero-four-games
env:
  ids: [ALE/Pong-v5, ALE/Boxing-v5, ALE/MsPacman-v5, ALE/Seaquest-v5]
