"""What the actor-critic's tests share, and code that their commands import by path."""

import time

import gymnasium
import numpy as np

import hpcrl
from hpcrl.actor_critic.app import APP
from hpcrl.actor_critic.config import ActorCriticConfig, ModelSettings
from hpcrl.actor_critic.envs import make_envs
from hpcrl.actor_critic.model import architecture_for, starting_model
from hpcrl.rl.on_policy import architecture, distributions
from hpcrl.rl.on_policy.learning.learner import Learner
from hpcrl.rl.on_policy.networks import compiled
from hpcrl.rl.on_policy.policy import Policy, memory_width
from hpcrl.rl.on_policy.rollouts import Rollout, RolloutCollector
from hpcrl.runtime.comm.group import finish
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.store.models import write_best
from tests import launch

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


def slow_method(network, batch, settings):
    from examples.actor_critic.clipped import one_step_clipped

    time.sleep(0.03)
    return one_step_clipped(network, batch, settings)


def configure(*words):
    return resolve.new_config(APP, resolve.given_values(ActorCriticConfig, words))


def train(directory, *words):
    """Train in this process, and return the agent of the last checkpoint."""
    hpcrl.train(
        "actor_critic",
        resolve.given_values(ActorCriticConfig, [f"run.dir={directory}", "run.threads=1", *words]),
    )
    return hpcrl.load(launch.checkpoints(directory)[-1])


def save_untrained(directory, *words):
    config = configure(*words)
    model = lively(starting_model(config, None))
    write_best(directory / "best.h5", "actor_critic", config, model.tree())
    return model


def new_model(spaces, **settings):
    """Return a `lively` model, with the network that these `model.*` settings give for the spaces."""
    sizes = architecture_for(ModelSettings(**settings), spaces)
    return lively(architecture.new_model(spaces, sizes, 0, subtracts_mean=len(spaces.parts) == 1))


def lively(model):
    """Return the model with noise in what starts as zeros or ones, and with a policy that is not uniform."""
    rng, arrays = np.random.default_rng(0), model.arrays
    for name, array in arrays.items():
        if name in ("policy.weight", "value.weight", "heads.weight"):
            arrays[name] = rng.normal(0, array.shape[1] ** -0.5, array.shape).astype(np.float32)
        elif name.endswith(("bias", "log_std", ".shift")):
            arrays[name] = array + rng.uniform(-0.2, 0.2, array.shape).astype(np.float32)
        elif name.endswith(".scale"):
            arrays[name] = array * rng.uniform(0.5, 1, array.shape).astype(np.float32)
    return model.with_arrays(arrays)


def random_observations(spaces, *sizes):
    """Return encoded observations [*sizes, ...]."""
    spaces.observation.seed(sum(sizes))
    batch = spaces.encode([spaces.observation.sample() for _ in np.ndindex(sizes)])
    return batch.reshape(*sizes, *spaces.input_shape)


def random_masks(layout, count, rng):
    """Return masks [count, entries] that leave each discrete component at least one value."""
    masks, starts = rng.random((count, layout.mask_size)) < 0.6, layout.mask_starts
    always = rng.integers(starts, [*starts[1:], layout.mask_size], (count, len(starts)))
    np.put_along_axis(masks, always, True, 1)
    return masks


def sample(layout, outputs, log_std, masks, rng):
    """Return actions, their log probabilities, and the rows that `Spaces.decode` takes."""
    uniforms = rng.random((len(outputs), len(layout.mask_starts)))
    noise = uniforms, rng.standard_normal((len(outputs), layout.numbers))
    masks = distributions.NO_MASKS if masks is None else masks
    return distributions.sample(layout.components, outputs, log_std[None], masks, *noise, 0.0, False)


def random_rollout(model, steps, envs, rng, *, masked=True):
    """Return a rollout of random actions, with terminations and steps that are not valid."""
    spaces, size, width = model.spaces, (steps, envs), memory_width(model)
    observations = random_observations(spaces, steps + 1, envs)
    masks = random_masks(spaces.layout, steps * envs, rng) if masked and spaces.layout.mask_size else None
    outputs = rng.normal(0, 0.3, (steps * envs, spaces.outputs)).astype(np.float32)
    log_std = np.zeros(spaces.layout.numbers, np.float32)
    actions, log_probs, _ = sample(spaces.layout, outputs, log_std, masks, rng)
    return Rollout(
        0,
        0,
        observations,
        actions.reshape(*size, -1),
        log_probs.reshape(size),
        rng.uniform(-1, 3, size).astype(np.float32),
        rng.random(size) < 0.2,
        rng.random(size) < 0.8,
        None if masks is None else masks.reshape(*size, -1),
        rng.uniform(-1, 1, (envs, width)).astype(np.float32) if width else None,
    )


def update(learner, rollouts, minibatches=1, share=1.0, progress=0.0):
    """Learn from one batch, and return the statistics of each of the optimiser's steps."""
    gradients = learner.gradients(rollouts, share, minibatches, lambda: np.random.default_rng(0))
    return [{**statistics, **learner.step(progress)} for statistics in gradients]


class Assembly:
    """A collector and a learner around one `lively` model. The method is V-trace unless one is named."""

    def __init__(self, *words, is_lively=True, **options):
        config = self.config = configure("learning.method=vtrace", *words)
        untrained = starting_model(config, None)
        self.model = lively(untrained) if is_lively else untrained
        envs = make_envs(config.env, self.model.spaces, config.actor.first_games, training=True)
        self.policy = Policy(self.model, Policy.of(self.model, threads=1).inference, config.actor.epsilon)
        self._collector = RolloutCollector(
            envs, self.policy, config.actor.rollout, np.random.default_rng(0), **options
        )

    def collect(self):
        """Return the next rollout, and the episodes that ended in it."""
        return finish(self._collector.collect(0, 0))

    def new_learner(self):
        settings = self.config.learning
        is_compiled = compiled.suits(self.model, "cpu", 1) and not settings.has_own_method
        return Learner(self.model, settings, compiled=is_compiled)


def mean_return(agent, episodes, **options):
    env, total = agent.make_env(**options), 0
    for seed in range(episodes):
        (observation, _), is_over = env.reset(seed=seed), False
        agent.reset()
        while not is_over:
            observation, reward, terminated, truncated, _ = env.step(agent.act(observation))
            total, is_over = total + reward, terminated or truncated
    return total / episodes
