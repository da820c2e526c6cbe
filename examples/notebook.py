# %% Train on an environment of your own. Run this file, or open it as a notebook: `# %%` starts a cell.
import gymnasium
import numpy as np

import hpcrl


class Thermostat(gymnasium.Env):
    """Heat or cool a draughty room, to keep it at the temperature 0."""

    observation_space = gymnasium.spaces.Box(-10, 10, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.temperature = self.np_random.uniform(-3, 3, 1).astype(np.float32)
        return self.temperature, {}

    def step(self, action):
        self.temperature = np.clip(self.temperature + action - 0.3, -10, 10)
        return self.temperature, -abs(float(self.temperature[0])), False, False, {}


gymnasium.register("Thermostat-v0", Thermostat, max_episode_steps=20)

# %% One run for each learning rate. Running the cell again resumes them.
settings = {"env.id": "Thermostat-v0", "run.steps": 6000, "sac": {"hidden": [32, 32], "discount": 0.9}}
runs = {
    rate: hpcrl.train("robot", settings | {"learning.rate": rate, "run.dir": f"runs/thermostat-{rate}"})
    for rate in (1e-6, 3e-3)
}

# %% Play an episode with each.
for rate, run in runs.items():
    agent = hpcrl.load(run)
    env = agent.make_env()
    observation, _ = env.reset(seed=0)
    agent.reset()
    total = 0.0
    for _ in range(20):
        observation, reward, *_ = env.step(agent.act(observation))
        total += reward
    print(f"learning.rate={rate}: a return of {total:.1f}")
