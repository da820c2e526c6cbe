# Laid over competition.yaml with selfplay.mixed. A strong entropy bonus keeps rare positions in play (Rudolph
# et al. 2025, arXiv:2502.08938), and the magnet damps cycles.
learning:
  rate: 3.0e-4
  entropy_weight: 0.2
  magnet_weight: 0.5
