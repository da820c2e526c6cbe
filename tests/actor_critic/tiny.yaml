run: {steps: 4000}
env: {id: CartPole-v1}
actor: {games: 8}
eval: {episodes: 4, max_steps: 50}
