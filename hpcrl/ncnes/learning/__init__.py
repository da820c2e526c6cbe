"""The search distributions, their updates, and the choice of the best model."""
