"""Playing episodes of any gymnasium task, with a linear policy or an MLP."""

import contextlib
import traceback
from collections.abc import Iterator, Sequence

import numpy as np

from hpcrl.envs import spaces
from hpcrl.envs.checks import require_finite
from hpcrl.ncnes.config import NcnesConfig
from hpcrl.ncnes.dense_network import DenseNetworks
from hpcrl.ncnes.episodes import Outcomes, Turn, describe_spaces, make_env
from hpcrl.ncnes.model import Architecture, Array, Policy
from hpcrl.runtime.errors import Fault, UsageError, close_or_warn
from hpcrl.runtime.world import Loop, Steps

MAX_BATCH_WEIGHTS = 2**22  # More weights than this side by side no longer fit in a cache.


class DensePlayer:
    """Plays many episodes side by side. Each has an environment of its own, since a native vector
    environment draws all its starts from one stream, and so would tie a result to its neighbours.
    """

    def __init__(self, config: NcnesConfig) -> None:
        self._settings, self._envs = config.env, [make_env(config.env)]
        env, policy = self._envs[0], config.policy
        self.architecture = Architecture(
            *describe_spaces(env), False, list(policy.hidden), policy.normalise_observations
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
            turn = Turn()
            for slot, seed in enumerate(episode_seeds):
                if slot == len(self._envs):
                    self._envs.append(make_env(self._settings))
                inputs[slot] = self._encode(self._envs[slot].reset(seed=seed)[0])
                if turn.is_over():
                    yield None
            yield from self._step_to_the_end(DenseNetworks(self.architecture, policies), inputs, outcomes)
        _refuse_non_finite(self._settings.id, outcomes, episode_seeds)
        return outcomes

    def close(self) -> None:
        for env in self._envs:
            close_or_warn(env)

    def _step_to_the_end(self, networks: DenseNetworks, inputs: Array, outcomes: Outcomes) -> Loop:
        slots, scores, steps = list(range(len(inputs))), [0.0] * len(inputs), 0
        sums = np.zeros((2, len(inputs), self.watched))
        encode, envs, turn = self._encode, self._envs, Turn()
        while slots:
            steps += 1
            require_finite(self._settings.id, observations=inputs)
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


@contextlib.contextmanager
def _blaming(env_id: str) -> Iterator[None]:
    try:
        yield None
    except (UsageError, Fault):
        raise
    except Exception as error:
        stack = "".join(traceback.format_exception(error)).rstrip()
        raise Fault(f"playing {env_id} raised {type(error).__name__}: {error}\n{stack}") from error


def _refuse_non_finite(env_id: str, outcomes: Outcomes, episode_seeds: Sequence[int]) -> None:
    for score, seed in zip(outcomes.scores, episode_seeds, strict=True):
        if not np.isfinite(score):
            raise Fault(
                f"{env_id} gave a score of {score} in the episode that began with reset(seed={seed}). "
                "Make the environment's rewards finite."
            )
