"""Acting: the last steps of some episodes, and a search from where they stand."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hpcrl.unizero import lean
from hpcrl.unizero.config import UniZeroConfig
from hpcrl.unizero.dynamics import RecomputedDynamics
from hpcrl.unizero.lean.dynamics import CachedDynamics
from hpcrl.unizero.model import TaskModel
from hpcrl.unizero.search import Context, Dynamics, Outcome, search
from hpcrl.unizero.tasks import Floats, Integers, Task


class History:
    """The last C observations of each of B episodes, newest last, with the action that led to each."""

    def __init__(self, observations: NDArray[Any], actions: Floats, lengths: Integers) -> None:
        self.observations, self.actions, self.lengths = observations, actions, lengths
        self.latents: Floats | None = None  # By the weights of `encoded_by`, less the last `unencoded`.
        self.encoded_by: object = None
        self.unencoded = 0

    @classmethod
    def empty(cls, task: Task, episodes: int, size: int) -> "History":
        observations = np.zeros((episodes, size, *task.observation_shape), task.observation_type)
        actions = np.zeros((episodes, size, task.action_width), np.float32)
        return cls(observations, actions, np.zeros(episodes, np.int64))

    def push(
        self, observations: NDArray[Any], actions: Floats | float, begins: NDArray[np.bool_] | bool
    ) -> None:
        """Add an observation to each episode. Where one `begins`, what came before is forgotten."""
        for steps in (self.observations, self.actions, self.latents):
            if steps is not None:
                steps[:, :-1] = steps[:, 1:]
        self.observations[:, -1], self.actions[:, -1] = observations, actions
        self.lengths = np.where(begins, 1, np.minimum(self.lengths + 1, self.actions.shape[1]))
        self.unencoded += 1

    def keep(self, episodes: NDArray[np.bool_]) -> None:
        self.observations, self.actions = self.observations[episodes], self.actions[episodes]
        self.lengths = self.lengths[episodes]
        self.latents = None if self.latents is None else self.latents[episodes]


class Planner:
    """Build a new one whenever the weights have changed."""

    def __init__(self, model: TaskModel, config: UniZeroConfig) -> None:
        self._model, self._config, self.task = model, config, model.task
        self._identity = object()
        self._dynamics: Dynamics = (CachedDynamics if lean.can_search(model) else RecomputedDynamics)(model)

    def search(self, history: History, rng: np.random.Generator) -> Outcome:
        """Search as in training, with noise at the root."""
        return self._search(history, self._config.search.simulations, rng)

    def greedy_actions(self, history: History) -> Floats:
        outcome = self._search(history, self._config.eval_simulations, None)
        return outcome.actions(outcome.best)

    def context(self, history: History) -> Context:
        size = history.actions.shape[1]
        if history.latents is None or history.encoded_by is not self._identity:
            history.latents, history.encoded_by = self._encode(history.observations), self._identity
        elif history.unencoded:
            new = slice(max(0, size - history.unencoded), None)
            history.latents[:, new] = self._encode(history.observations[:, new])
        history.unencoded = 0
        rows, places = np.arange(len(history.lengths))[:, None], np.arange(size) - history.lengths[:, None]
        latents = history.latents[rows, np.minimum(places, -1)]
        return Context(latents, history.actions[rows, np.minimum(places + 1, -1)], history.lengths)

    def _search(self, history: History, simulations: int, rng: np.random.Generator | None) -> Outcome:
        config, context = self._config, self.context(history)
        options: Any = {"simulations": simulations, "discount": config.learning.discount, "rng": rng}
        return search(self._dynamics, context, self.task, config.search, **options)

    @torch.no_grad()
    def _encode(self, observations: NDArray[Any]) -> Floats:
        return self._model.encode(self._model.tensor(observations)).cpu().numpy()
