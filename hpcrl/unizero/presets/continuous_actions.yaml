# The weights of the losses of a task with continuous actions, where its observations' preset has none.
loss: {reward: 0.3, value: 0.3, policy: 0.1, entropy: 0.05}
