# Separable NES: one process, no diversity, and the same 75 samples a generation. Give it after a task's file.
evolution:
  processes: 1
  samples: 75
  diversity: 0
