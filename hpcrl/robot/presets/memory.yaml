# Laid over the task's preset for PPO with a memory, whose minibatches are whole rollouts.
ppo:
  batch: 512
  rate: 1.0e-3
collector:
  envs: 8
