"""Playing and judging trained agents as a user would, with none of hpcrl's own loops."""

from collections import defaultdict

import numpy as np
from pettingzoo import ParallelEnv


def random_player(env):
    for number, name in enumerate(env.possible_agents):
        env.action_space(name).seed(number)
    return lambda observation, mask, agent: env.action_space(agent).sample(mask)


def play_episode(env, players, seed):
    """Return each agent's return. Its player is a trained agent, or a function like its `act`."""
    for number, player in enumerate(dict.fromkeys(players.values())):
        if hasattr(player, "reset"):
            player.reset(2 * seed + number)

    def action(name, observation, info):
        mask = observation["action_mask"] if isinstance(observation, dict) else info.get("action_mask")
        return getattr(players[name], "act", players[name])(observation, mask=mask, agent=name)

    returns = defaultdict(float)
    if isinstance(env, ParallelEnv):
        observations, infos = env.reset(seed=seed)
        while env.agents:
            actions = {name: action(name, observations[name], infos[name]) for name in env.agents}
            observations, rewards, _, _, infos = env.step(actions)
            for name, reward in rewards.items():
                returns[name] += reward
        return returns
    env.reset(seed=seed)
    for name in env.agent_iter():
        observation, reward, terminated, truncated, info = env.last()
        returns[name] += reward
        env.step(None if terminated or truncated else action(name, observation, info))
    return returns


def exploitability(env_id, agent):
    """Return OpenSpiel's own figure for an agent's policy, or without one for uniform play."""
    import pyspiel
    from open_spiel.python import policy
    from open_spiel.python.algorithms import exploitability

    game = pyspiel.load_game(env_id.removeprefix("openspiel/"))
    table = policy.TabularPolicy(game)
    for state, row in zip(table.states, table.action_probability_array, strict=True) if agent else ():
        observation, mask = np.array(state.information_state_tensor()), state.legal_actions_mask()
        row[:] = agent.action_probabilities(observation, mask=mask, agent=f"player_{state.current_player()}")
    return exploitability.exploitability(game, table)
