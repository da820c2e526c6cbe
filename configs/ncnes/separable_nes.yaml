# Separable NES: one process, no diversity, and the same 48 samples a generation. Give it after a task's file.
evolution:
  processes: 1
  samples: 48
  diversity: 0
