"""The line network, whose points hear one another along the four lines and nowhere else."""
