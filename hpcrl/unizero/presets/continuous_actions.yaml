# The weights of the losses of a task with continuous actions, where no suite's preset has others.
loss: {reward: 0.1, value: 0.1, policy: 0.1, entropy: 0.05}
