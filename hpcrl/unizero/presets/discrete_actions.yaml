# The weights of the losses of a task with discrete actions, where no suite's preset has others.
loss: {reward: 1, value: 0.5, policy: 1, entropy: 0.005}
