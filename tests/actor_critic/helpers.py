"""What the actor-critic's tests share, and code that their commands import by path."""

import time

import gymnasium
import numpy as np
import torch
from hpcrl.actor_critic.architecture import Architecture
from hpcrl.actor_critic.learning.learner import Learner
from hpcrl.actor_critic.rollouts import RolloutCollector

from hpcrl.actor_critic.app import APP
from hpcrl.actor_critic.config import ActorCriticConfig, ModelSettings
from hpcrl.actor_critic.envs import make_envs
from hpcrl.actor_critic.learning import vtrace
from hpcrl.actor_critic.model import Model
from hpcrl.runtime.runner import resolve

COUNTER = f"{__name__}:Counter-v0"
CATCH = "examples.actor_critic.catch:Catch-v0"


class Counter(gymnasium.Env):
    """Observes its step's number, pays 5 for each, and ends after `length`. Odd seeds last `odd_length`."""

    observation_space = gymnasium.spaces.Box(0, 100, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length=3, odd_length=None, truncates=False):
        self.lengths, self.truncates = (length, odd_length or length), truncates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        if seed is not None:
            self.length = self.lengths[seed % 2]
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.count += 1
        over = self.count == self.length
        return (
            np.full(1, self.count, np.float32),
            5.0,
            over and not self.truncates,
            over and self.truncates,
            {},
        )


class WearingOut(Counter):
    """Raises in its one episode, later than an evaluation looks."""

    def step(self, action):
        if self.count == 90:
            raise RuntimeError("worn out")
        return super().step(action)


gymnasium.register("Counter-v0", entry_point=Counter)
gymnasium.register("WearingOut-v0", entry_point=WearingOut, kwargs={"length": 100})


def slow_vtrace(network, batch, settings):
    time.sleep(0.03)
    return vtrace(network, batch, settings)


def configure(*words):
    return resolve.new_config(APP, resolve.given_values(ActorCriticConfig, words))


def new_model(name, spaces, device="cpu", **settings):
    """Return a model whose values are not zero, so that tests can tell them apart."""
    model = Model(Architecture.of(ModelSettings(name=name, **settings), spaces), spaces, torch.device(device))
    if model.is_built_in:
        weight = model.network.value.weight
        weight.data.copy_(torch.randn(weight.shape) / weight.numel() ** 0.5)
    return model


def assemble(*words, **options):
    """Return a collector and a learner around one new model. The method is V-trace unless one is named."""
    config = configure("learning.method=vtrace", *words)
    envs = make_envs(config.env, config.actor.first_games, training=True)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = new_model(spaces=envs.spaces, **dict(config.model))
    return (
        RolloutCollector(envs, model.inference, config.actor, np.random.default_rng(0), **options),
        Learner(model, config),
        model,
    )
