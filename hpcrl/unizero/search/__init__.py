"""Monte Carlo tree search in the latent space of the world model."""
