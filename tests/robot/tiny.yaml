run: {steps: 600}
env: {id: Pendulum-v1, max_steps: 20}
sac: {hidden: [8, 8], batch: 16, warm_up: 100, buffer: 5000}
eval: {episodes: 4, every_steps: 300, selection_episodes: 2}
