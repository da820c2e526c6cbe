"""A scripted game in turns, whose rewards come late and one of whose agents leaves early.

An observation is the number of moves made. Whatever is played, the moves and the rewards are in SCRIPT.
"""

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import AECEnv

SCRIPT = [
    ("a", {"a": 1, "c": 100}),  # c has not moved yet.
    ("b", {"a": 2}),
    ("c", {"b": 3}),
    ("a", {"b": 4, "c": 5}),  # This ends b's game.
    ("c", {"a": 6}),
    ("a", {"a": 7, "c": 8}),  # Time runs out for a, and c's game is over.
]


class Relay(AECEnv):
    metadata = {"name": "relay"}  # noqa: RUF012
    possible_agents = ("a", "b", "c")

    def __init__(self, clears_rewards=True):
        self.clears_rewards = clears_rewards

    def observation_space(self, agent):
        return Box(0, 9, (1,))

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.moves, self.agent_selection = list(self.possible_agents), 0, "a"
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = (
            dict.fromkeys(self.agents, False),
            dict.fromkeys(self.agents, False),
        )
        self.infos = {name: {} for name in self.agents}

    def observe(self, agent):
        return np.full(1, self.moves, np.float32)

    def step(self, action):
        name = self.agent_selection
        if self.terminations[name] or self.truncations[name]:
            self._was_dead_step(action)
            return
        if self.clears_rewards:
            self._cumulative_rewards[name] = 0
        self.rewards = dict.fromkeys(self.agents, 0) | SCRIPT[self.moves][1]
        self._accumulate_rewards()
        self.moves += 1
        if self.moves == 4:
            self.terminations["b"] = True
        if self.moves == len(SCRIPT):
            self.truncations["a"] = self.terminations["c"] = True
        else:
            self.agent_selection = SCRIPT[self.moves][0]
        self._deads_step_first()


env = Relay
