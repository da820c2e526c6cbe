"""SAC and PPO on arrays: the networks, the updates and the replay buffer."""
