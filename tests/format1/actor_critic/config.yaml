run:
  dir: runs/actor_critic
  seed: 0
  steps: 400
  updates: null
  minutes: null
  checkpoint_minutes: 5.0
  keep_checkpoints: 3
  init_from: null
  device: auto
  role_devices: {}
  workers_per_gpu: 4
  threads: null
  hang_minutes: 10.0
  log_seconds: 5.0
  progress: auto
env:
  id: CartPole-v1
  options: {}
  curriculum: 10.0
model:
  name: auto
actor:
  games: 2
  rollout: 10
  greedy: false
  epsilon: 0.0
  refresh: 1
  max_lag: 2
trainer:
  count: null
  rollouts: null
  combine: all_reduce
  average_every: 1
learning:
  method: vtrace
  rate: 0.002
  final_rate_share: 0.1
  adam_epsilon: 0.001
  max_gradient_norm: null
  discount: 0.99
  entropy_weight: 0.003
  value_weight: 1.0
  rho_cap: 1.0
  trace_cap: 1.0
  ratio_cap: 10.0
  reward_scale: 1.0
  clip_rewards: null
eval:
  episodes: 2
  max_steps: 50
  every_seconds: 5.0
  last_seconds: 120.0
