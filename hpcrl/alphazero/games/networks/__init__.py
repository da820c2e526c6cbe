"""The residual network for any game: its architecture, its weights, and the two ways to run it."""
