"""The policy: a search from where some episodes stand."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hpcrl.envs.masks import Masks
from hpcrl.nn import devices
from hpcrl.nn.arrays import Floats
from hpcrl.rl.policy import MaskedPolicy, PolicyOutput
from hpcrl.unizero import cpu
from hpcrl.unizero.config import UniZeroConfig
from hpcrl.unizero.config.by_task import of_task
from hpcrl.unizero.cpu.dynamics import CachedDynamics
from hpcrl.unizero.networks.model import TaskModel
from hpcrl.unizero.search.device_dynamics import DeviceDynamics
from hpcrl.unizero.search.dynamics import RecomputedDynamics
from hpcrl.unizero.search.history import History
from hpcrl.unizero.search.mcts import Context, Dynamics, SearchResult, search


class Planner(MaskedPolicy):
    """A policy that searches with one task's model. Build a new one when the weights change."""

    def __init__(self, model: TaskModel, config: UniZeroConfig) -> None:
        self._model, self._config, self.task = model, config, model.task
        self._identity = object()
        self._dynamics: Dynamics
        if devices.on_cpu(model.device):
            self._dynamics = (CachedDynamics if cpu.can_run(model) else RecomputedDynamics)(model)
        else:
            self._dynamics = model.device_dynamics = model.device_dynamics or DeviceDynamics(model)

    def search(self, history: History, rng: np.random.Generator) -> SearchResult:
        """Search as in training, with noise at the root."""
        return self._search(history, self._config.search.simulations, rng)

    def act(
        self, observations: NDArray[Any], state: History | None, rng: object, masks: Masks | None = None
    ) -> PolicyOutput:
        """Return the greedy actions. Training explores through `search` instead."""
        history = state or History.empty(self.task, len(observations), self._config.model.context)
        history.push(self.task.model_inputs(observations), history.next_actions, state is None, masks)
        result = self._search(history, self._config.eval_simulations, None)
        history.next_actions = result.actions(result.best)
        return PolicyOutput(self.task.decodable(history.next_actions), state=history)

    def context(self, history: History) -> Context:
        """Return the history as latents, oldest first. Only what these weights have not seen is encoded."""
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

    def _search(self, history: History, simulations: int, rng: np.random.Generator | None) -> SearchResult:
        config, context = self._config, self.context(history)
        discount = of_task(config.learning.discount, self.task.id)
        options: Any = {"simulations": simulations, "discount": discount, "rng": rng}
        return search(self._dynamics, context, self.task, config.search, masks=history.masks, **options)

    @torch.no_grad()
    def _encode(self, observations: NDArray[Any]) -> Floats:
        if isinstance(self._dynamics, DeviceDynamics):
            return self._dynamics.encode(observations)
        return self._model.encode(self._model.tensor(observations)).numpy()
