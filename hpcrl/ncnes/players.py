"""Playing episodes. A result depends on the policy and the episode's seed, and on nothing else."""

import contextlib
import time
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from hpcrl.envs import atari, construction
from hpcrl.ncnes import spaces
from hpcrl.ncnes.atari_env import SeededAtari
from hpcrl.ncnes.atari_network import AtariNetwork
from hpcrl.ncnes.config import EnvSettings, NcnesConfig
from hpcrl.ncnes.dense_network import DenseNetworks
from hpcrl.ncnes.model import Architecture, Array, Policy
from hpcrl.runtime import seeds
from hpcrl.runtime.errors import Fault, UsageError
from hpcrl.runtime.world import Loop, Steps

MAX_STEPS = atari.MAX_FRAMES // atari.FRAMES_PER_STEP
MAX_BATCH_WEIGHTS = 2**22  # More weights than this side by side no longer fit in a cache.
TURN_SECONDS = 0.002  # Between yields. The coordinator on the same rank answers no sooner.
REFERENCE_CHANCE = 0.01  # That a frame of random play joins the reference batch.


@dataclass(frozen=True)
class Outcomes:
    """A row for each episode."""

    scores: Array
    steps: Array
    frames: Array  # The emulator's, with the no-ops at the start. Off Atari, the steps.
    moments: Array  # [E, 3, inputs] of its observations, where they are normalised.

    @classmethod
    def zeros(cls, count: int, watched: int = 0) -> "Outcomes":
        return cls(np.zeros(count), np.zeros(count, int), np.zeros(count, int), np.zeros((count, 3, watched)))


def make_env(settings: EnvSettings) -> gymnasium.Env[Any, Any]:
    if game := construction.atari_game(settings.id):
        return SeededAtari(game, settings.max_steps or MAX_STEPS)
    limit = settings.max_steps or construction.find_spec(settings.id).max_episode_steps or MAX_STEPS
    return construction.make_env(settings.id, max_episode_steps=limit, disable_env_checker=True)


def make_player(config: NcnesConfig) -> "DensePlayer | AtariPlayer":
    return AtariPlayer(config) if construction.is_atari(config.env.id) else DensePlayer(config)


class DensePlayer:
    """Plays many episodes side by side. Each has an environment of its own, since a native vector
    environment draws all its starts from one stream, and so would tie a result to its neighbours.
    """

    def __init__(self, config: NcnesConfig) -> None:
        self._settings, self._envs = config.env, [make_env(config.env)]
        env, policy = self._envs[0], config.policy
        self.architecture = Architecture(
            *_describe_spaces(env), False, list(policy.hidden), policy.normalise_observations
        )
        self._encode, self._decode = spaces.encoder(env.observation_space), spaces.decoder(env.action_space)
        self.batch = max(1, min(config.parallel.batch, MAX_BATCH_WEIGHTS // self.architecture.size))
        self.watched = self.architecture.inputs if policy.normalise_observations else 0

    def first_calibration(self) -> Array:
        return np.zeros((3, self.watched))

    def play(self, policies: Sequence[Policy], episode_seeds: Sequence[int]) -> Steps[Outcomes]:
        outcomes = Outcomes.zeros(len(policies), self.watched)
        with _blaming(self._settings.id):
            inputs = np.empty((len(policies), self.architecture.inputs), np.float32)
            turn = _Turn()
            for slot, seed in enumerate(episode_seeds):
                if slot == len(self._envs):
                    self._envs.append(make_env(self._settings))
                inputs[slot] = self._encode(self._envs[slot].reset(seed=seed)[0])
                if turn.is_over():
                    yield None
            yield from self._step_to_the_end(DenseNetworks(self.architecture, policies), inputs, outcomes)
        _refuse_non_finite(self._settings.id, outcomes, episode_seeds)
        return outcomes

    def _step_to_the_end(self, networks: DenseNetworks, inputs: Array, outcomes: Outcomes) -> Loop:
        slots, scores, steps = list(range(len(inputs))), [0.0] * len(inputs), 0
        sums = np.zeros((2, len(inputs), self.watched))
        encode, envs, turn = self._encode, self._envs, _Turn()
        while slots:
            steps += 1
            if self.watched:
                sums[0] += inputs
                sums[1] += np.square(inputs, dtype=np.float64)
            going_on = []
            for row, (slot, action) in enumerate(zip(slots, self._decode(networks(inputs)), strict=True)):
                observation, reward, terminated, truncated, _ = envs[slot].step(action)
                scores[slot] += float(reward)
                if terminated or truncated:
                    outcomes.scores[slot] = scores[slot]
                    outcomes.steps[slot] = outcomes.frames[slot] = outcomes.moments[slot, 0] = steps
                    outcomes.moments[slot, 1:] = sums[:, row]
                else:
                    inputs[row] = encode(observation)
                    going_on.append(row)
                if turn.is_over():
                    yield None
            if len(going_on) < len(slots):
                networks.keep(going_on)
                slots, inputs, sums = [slots[row] for row in going_on], inputs[going_on], sums[:, going_on]


class AtariPlayer:
    """Plays one episode at a time: the rounding of a batched product would depend on the batch."""

    batch, watched = 1, 0

    def __init__(self, config: NcnesConfig) -> None:
        self._config, self._env = config, make_env(config.env)
        self.architecture = Architecture(*_describe_spaces(self._env), True, [], False)
        self._folded: tuple[Policy, AtariNetwork] | None = None

    def first_calibration(self) -> Array:
        """Return the reference batch: observations picked from random play."""
        rng, actions = seeds.stream(self._config.run.seed, "reference"), self.architecture.actions[1]
        self._env.reset(seed=int(rng.integers(atari.SEED_LIMIT)))
        batch: list[Array] = []
        while len(batch) < self._config.policy.reference_batch:
            observation, _, terminated, truncated, _ = self._env.step(rng.integers(actions))
            if rng.random() < REFERENCE_CHANCE * atari.FRAMES_PER_STEP:
                batch.append(observation)
            if terminated or truncated:
                self._env.reset()
        return np.stack(batch)

    def play(self, policies: Sequence[Policy], episode_seeds: Sequence[int]) -> Steps[Outcomes]:
        outcomes, turn = Outcomes.zeros(len(policies)), _Turn()
        for row, (policy, seed) in enumerate(zip(policies, episode_seeds, strict=True)):
            if not self._folded or self._folded[0] is not policy:
                self._folded = policy, AtariNetwork(self.architecture, policy)
                yield None
            network, over = self._folded[1], False
            observation, info = self._env.reset(seed=seed)
            while not over:
                observation, reward, terminated, truncated, info = self._env.step(
                    network(observation).argmax()
                )
                outcomes.scores[row] += reward
                outcomes.steps[row] += 1
                over = terminated or truncated
                if turn.is_over():
                    yield None
            outcomes.frames[row] = info["episode_frame_number"]
        return outcomes


class _Turn:
    def __init__(self) -> None:
        self._end = time.monotonic() + TURN_SECONDS

    def is_over(self) -> bool:
        if (now := time.monotonic()) < self._end:
            return False
        self._end = now + TURN_SECONDS
        return True


def _describe_spaces(env: gymnasium.Env[Any, Any]) -> tuple[list[Any], list[Any]]:
    return spaces.describe(env.observation_space, bounds=False), spaces.describe(
        env.action_space, bounds=True
    )


@contextlib.contextmanager
def _blaming(env_id: str) -> Iterator[None]:
    try:
        yield None
    except UsageError:
        raise
    except Exception as error:
        stack = "".join(traceback.format_exception(error)).rstrip()
        raise Fault(f"playing {env_id} raised {type(error).__name__}: {error}\n{stack}") from error


def _refuse_non_finite(env_id: str, outcomes: Outcomes, episode_seeds: Sequence[int]) -> None:
    for score, moments, seed in zip(outcomes.scores, outcomes.moments, episode_seeds, strict=True):
        if not np.isfinite(score) or not np.isfinite(moments).all():
            what = "an observation that is not finite" if np.isfinite(score) else f"a score of {score}"
            raise Fault(
                f"{env_id} gave {what} in the episode that began with reset(seed={seed}). "
                "Make the environment's rewards and observations finite."
            )
