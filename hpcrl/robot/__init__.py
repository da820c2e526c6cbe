"""SAC and PPO for continuous control, from state, keypoints or a spatial autoencoder's feature points."""
