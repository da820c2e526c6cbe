import gymnasium


class Simulator(gymnasium.Env):
    def step(self, action):
        action()
