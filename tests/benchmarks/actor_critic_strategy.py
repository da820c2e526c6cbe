"""The strategy game's speed, and how players that learn nothing do against the simple opponent."""

import gymnasium
import numpy as np

from hpcrl.envs.batch import VectorEnvs
from hpcrl.envs.strategy import STRATEGY_ID, rules
from hpcrl.envs.strategy.scripts import SCRIPTS
from hpcrl.rl.episodes import run_episodes
from hpcrl.rl.evaluation.scores import summarise
from hpcrl.rl.policy import PolicyOutput
from hpcrl.runtime.comm.group import finish
from tests.benchmarks.harness import machine_to_ourselves, per_cpu_second

GAMES, EPISODES = 128, 2000


def players(env):
    """Each returns a command for every game."""
    rng = np.random.default_rng(0)
    found = {"random": lambda: rng.integers(rules.COMMANDS, size=env.num_envs)}
    found |= {name: lambda s=script: env.scripted_commands(s) for name, script in SCRIPTS.items()}
    return found | {f"always {c}": lambda c=c: np.full(env.num_envs, c) for c in range(rules.COMMANDS)}


def ticks_per_cpu_second(player):
    """Count the ticks really played, through gymnasium, with observations and the choice of commands."""
    env = gymnasium.make_vec(STRATEGY_ID, GAMES)
    env.reset(seed=0)
    choose = players(env)[player]

    def step():
        before = env.games["tick"].copy()
        env.step(choose())
        return np.maximum(0, env.games["tick"] - before).sum()

    return per_cpu_second(step, seconds=2)


class Commanded(gymnasium.vector.VectorWrapper):
    """Scripts read the games themselves, not observations, so they take the place of the actions here."""

    def __init__(self, player):
        super().__init__(gymnasium.make_vec(STRATEGY_ID, 500))
        self.choose = players(self.env)[player]

    def step(self, actions):
        return self.env.step(self.choose())


class Idle:
    """A policy for `Commanded`, which ignores its actions."""

    def act(self, observations, state, rng):
        return PolicyOutput(np.full(len(observations), rules.IDLE))


def main():
    with machine_to_ourselves():
        for player in "random", "simple":
            print(f"{player} against simple: {ticks_per_cpu_second(player):,.0f} ticks per CPU-second")
        for player in players(None):
            envs = VectorEnvs(STRATEGY_ID, Commanded(player))
            episodes = finish(run_episodes(Idle(), envs, range(EPISODES), rules.TICK_LIMIT))
            result = summarise(episodes, "Strategy-v0")
            print(f"{player}: wins {result['score']:.1%} ({result['low']:.1%} to {result['high']:.1%})")


if __name__ == "__main__":
    main()
