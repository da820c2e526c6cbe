"""Spatial autoencoders, whose bottleneck is a few image points (Finn et al. 2016, arXiv:1509.06113)."""
