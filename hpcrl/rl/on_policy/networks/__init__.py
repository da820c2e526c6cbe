"""The policy and value network: in plain torch, and compiled where it is small and dense."""
