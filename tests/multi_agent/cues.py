"""Agents that move together. Each earns 1 for the action that its own cue names."""

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv


class Cues(ParallelEnv):
    """delay: a cue shows only in the first step, and is asked for this many steps later.

    shifts: each agent must answer its cue plus its own number, which it is not shown.
    staggered: agent N joins at step N, and leaves 3 steps later.
    masked: the last action is forbidden.
    fault: what is wrong with it.
    """

    metadata = {"name": "cues", "render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(
        self,
        agents=3,
        delay=0,
        shifts=False,
        staggered=False,
        masked=False,
        fault="",
        comm=None,
        render_mode=None,
    ):
        self.possible_agents = [f"agent_{number}" for number in range(agents)]
        self.delay, self.shifts, self.masked, self.fault = delay, shifts, masked, fault
        self.starts = np.arange(agents) * staggered
        self.length, self.comm, self.render_mode = delay + 1 if delay else 3, comm, render_mode
        self.state_space = Box(0, 3, (agents,))

    def observation_space(self, agent):
        return Box(0, 1, (4,))

    def action_space(self, agent):
        return Discrete(4)

    def state(self):
        return self.cues.astype(np.float32)

    def reset(self, seed=None, options=None):
        self.rng, self.time = np.random.default_rng(seed), 0
        self.cues = self.rng.integers(3, size=len(self.starts))
        self.agents = self._present()
        return self._observations(self.agents), self._infos(self.agents)

    def step(self, actions):
        assert sorted(actions) == sorted(self.agents) and not (self.masked and 3 in actions.values())
        if self.comm:
            self.comm.Barrier()
        if self.fault == "crash" and self.rng.random() < 0.02:
            raise RuntimeError("diverged")
        rewards = {}
        for name, action in actions.items():
            number = self.possible_agents.index(name)
            rewards[name] = float(
                action == (self.cues[number] + self.shifts * number) % 3 and self.time >= self.delay
            )
        self.time += 1
        if not self.delay:
            self.cues = self.rng.integers(3, size=len(self.starts))
        self.agents = self._present()
        names = list(dict.fromkeys([*actions, *self.agents]))
        ends = {name: name not in self.agents and self.fault != "vanishes" for name in names}
        if self.fault == "nan":
            rewards["agent_1"] = np.nan
        answer = self._observations(names), rewards, ends, dict.fromkeys(names, False), self._infos(names)
        return answer[:4] if self.fault == "old" else answer

    def render(self):
        return np.full((8, 8, 3), 40 * self.time, np.uint8)

    def _present(self):
        pairs = zip(self.possible_agents, self.starts, strict=True)
        return [name for name, start in pairs if start <= self.time < start + self.length]

    def _observations(self, names):
        shown = np.eye(4, dtype=np.float32)[np.where(self.delay and self.time, 3, self.cues)]
        observations = {name: shown[self.possible_agents.index(name)] for name in names}
        return observations | ({"agent_2": np.zeros(5)} if self.fault == "shape" else {})

    def _infos(self, names):
        mask = {"action_mask": np.array([1, 1, 1, 0], np.int8)} if self.masked else {}
        return {name: {"number": self.possible_agents.index(name)} | mask for name in names}


parallel_env = Cues
