"""The world model in torch: encoders, the transformer and the heads."""
