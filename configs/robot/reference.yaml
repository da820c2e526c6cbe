# SAC and PPO with Stable-Baselines3's defaults, and rewards as they come. Give it after a task's file.
algorithm:
  recipe: reference
