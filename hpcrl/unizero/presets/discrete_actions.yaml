# The weights of the losses of a task with discrete actions, where its observations' preset has none.
loss: {reward: 1, value: 0.5, policy: 1, entropy: 0.005}
