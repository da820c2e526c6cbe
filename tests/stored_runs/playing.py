"""An agent's actions in fixed episodes. It uses only `hpcrl.load`, so any release can run it.

python -P playing.py RUN TASK_AS_JSON
"""

import json
import sys

import numpy as np

import hpcrl

EPISODES, STEPS = 2, 12


def new_episodes(run, task):
    """Return the actions that steer some episodes. Every other one is random, so that observations vary."""
    agent = hpcrl.load(run, task)
    env, episodes = agent.make_env(), []
    env.action_space.seed(0)
    for seed in range(EPISODES):
        observation, info = env.reset(seed=seed)
        agent.reset()
        episodes.append([])
        for step in range(STEPS):
            action = agent.act(observation)
            if step % 2 == 0:
                action = _random_action(env, observation, info)
            episodes[-1].append(np.asarray(action).tolist())
            observation, _, terminated, truncated, info = env.step(action)
            if terminated or truncated:
                break
    env.close()
    return episodes


def chosen_actions(run, task, episodes):
    """Return what the agent would do at each step but the first, where a symmetric board has ties."""
    agent = hpcrl.load(run, task)
    env, chosen = agent.make_env(), []
    for seed, actions in enumerate(episodes):
        observation, _ = env.reset(seed=seed)
        agent.reset()
        for step, action in enumerate(actions):
            choice = agent.act(observation)
            assert env.action_space.contains(choice)
            if step:
                chosen += np.ravel(choice).astype(float).round(6).tolist()
            observation = env.step(np.array(action, np.float32) if isinstance(action, list) else action)[0]
    env.close()
    return chosen


def _random_action(env, observation, info):
    if type(env).__name__ == "GomokuEnv":
        return env.action_space.sample((observation.ravel() == 0).astype(np.int8))
    if "action_mask" in info:
        return env.action_space.sample(np.asarray(info["action_mask"], np.int8))
    return env.action_space.sample()


if __name__ == "__main__":
    run, task = sys.argv[1], json.loads(sys.argv[2])
    episodes = new_episodes(run, task)
    print(json.dumps({"task": task, "episodes": episodes, "actions": chosen_actions(run, task, episodes)}))
