"""An OpenSpiel game as a PettingZoo environment."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray
from pettingzoo import AECEnv

from hpcrl.envs import openspiel
from hpcrl.envs.masks import MASK_KEY
from hpcrl.runtime.errors import UsageError

COLUMNS, LINES, LETTER_WIDTH, LINE_HEIGHT = 80, 32, 7, 12  # Of a picture of the state's text.


class OpenSpielEnv(AECEnv[str, NDArray[np.float32], int]):
    """An observation is the flat information-state tensor, or else the observation tensor.

    The mover's `info` has its action mask. Where players move together, each chooses in turn, and sees
    nothing of the others' choices. A game with hidden information has a `state()`: all players' observations.
    """

    def __init__(self, env_id: str, game: Any, render_mode: str | None = None) -> None:
        import pyspiel
        from open_spiel.python.observation import INFO_STATE_OBS_TYPE, make_observation

        super().__init__()
        kind, self.game, self.render_mode = game.get_type(), game, render_mode
        if kind.dynamics.name == "MEAN_FIELD":
            raise UsageError(f"env.id={env_id} is a mean-field game, which has no agents of its own.")
        if not (kind.provides_information_state_tensor or kind.provides_observation_tensor):
            raise UsageError(f"env.id={env_id} gives no tensor for a network to observe.")
        with openspiel.blame(f"env.id={env_id}"):
            recall = INFO_STATE_OBS_TYPE if kind.provides_information_state_tensor else None
            self._observer: Any = make_observation(game, recall)
        is_open = kind.information.name == "PERFECT_INFORMATION"
        self.metadata = {"name": env_id, "render_modes": ["ansi", "rgb_array"], "render_fps": 1}
        self.metadata["perfect_information"] = is_open and kind.dynamics.name == "SEQUENTIAL"
        self.metadata["zero_sum"] = kind.utility.name in ("ZERO_SUM", "CONSTANT_SUM")
        self.possible_agents = [f"player_{number}" for number in range(game.num_players())]
        self._numbers = {name: number for number, name in enumerate(self.possible_agents)}
        size, self._actions = self._observer.tensor.size, game.num_distinct_actions()
        self._observation_space, self._action_space = Box(-np.inf, np.inf, (size,)), Discrete(self._actions)
        if not is_open:
            self.state_space = Box(-np.inf, np.inf, (game.num_players() * size,))
        self._rng, self._load_game = np.random.default_rng(), pyspiel.load_game
        # Some games draw from a generator of their own, which only a parameter seeds. The user's stands.
        seeds = (name for name in ("rng_seed", "seed") if name in kind.parameter_specification)
        is_sampled = kind.chance_mode.name == "SAMPLED_STOCHASTIC"
        self._seed_parameter = next(seeds, None) if is_sampled and "seed" not in env_id else None

    def observation_space(self, agent: str) -> Box:
        return self._observation_space

    def action_space(self, agent: str) -> Any:
        return self._action_space

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        if self._seed_parameter:
            parameters = self.game.get_parameters() | {
                self._seed_parameter: int(self._rng.integers(1, 2**31))
            }
            self.game = self._load_game(self.game.get_type().short_name, parameters)
        self.game_state = self.game.new_initial_state()
        self.agents = list(self.possible_agents)
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict(self.rewards)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict(self.terminations)
        self.infos: dict[str, dict[str, Any]] = {name: {} for name in self.agents}
        self._paid = [0.0] * len(self.agents)
        self._chosen: list[int] = []  # By the first players, in a move that all make together.
        self._advance()

    def observe(self, agent: str) -> NDArray[np.float32]:
        self._observer.set_from(self.game_state, self._numbers[agent])
        return self._observer.tensor.copy()

    def state(self) -> NDArray[np.float32]:
        return np.concatenate([self.observe(name) for name in self.possible_agents])

    def step(self, action: int | None) -> None:
        name = self.agent_selection
        if self.terminations[name]:
            self._was_dead_step(action)
            return
        if action not in self._legal:
            raise UsageError(f"{name} may not take the action {action} now. Keep to its action mask.")
        self._cumulative_rewards[name], self.infos[name] = 0.0, {}
        if self.game_state.is_simultaneous_node():
            self._chosen.append(int(action or 0))
        else:
            self.game_state.apply_action(int(action or 0))
        self._advance()

    def render(self) -> Any:
        text = str(self.game_state)
        return _picture(text) if self.render_mode == "rgb_array" else text

    def close(self) -> None:
        pass

    def _advance(self) -> None:
        """Go on to the next choice or to the end, and pay what the players have earned on the way."""
        player = self._next_player()
        totals = self.game_state.returns()
        for name, total, paid in zip(self.possible_agents, totals, self._paid, strict=True):
            self.rewards[name] = total - paid
            self._cumulative_rewards[name] += total - paid
        self._paid = totals
        if player is None:
            self.terminations, self.agent_selection = dict.fromkeys(self.agents, True), self.agents[0]
            return
        self.agent_selection, self._legal = self.agents[player], self.game_state.legal_actions(player)
        mask = np.zeros(self._actions, np.int8)
        mask[self._legal] = 1
        self.infos[self.agent_selection] = {MASK_KEY: mask}

    def _next_player(self) -> int | None:
        state = self.game_state
        while not state.is_terminal():
            if state.is_chance_node():
                state.apply_action(self._draw(state.chance_outcomes()))
            elif not state.is_simultaneous_node():
                return state.current_player()
            elif len(self._chosen) == len(self.agents):
                state.apply_actions(self._chosen)
                self._chosen = []
            elif state.legal_actions(len(self._chosen)):
                return len(self._chosen)
            else:
                self._chosen.append(0)  # OpenSpiel's action for a player who has none.
        return None

    def _draw(self, outcomes: list[tuple[int, float]]) -> int:
        remaining = self._rng.random()
        for outcome, chance in outcomes:
            remaining -= chance
            if remaining < 0:
                return outcome
        return outcomes[-1][0]


def _picture(text: str) -> NDArray[np.uint8]:
    from PIL import Image, ImageDraw

    image = Image.new("RGB", (COLUMNS * LETTER_WIDTH, LINES * LINE_HEIGHT), "white")
    drawing = ImageDraw.Draw(image)
    for row, line in enumerate(text.splitlines()[:LINES]):
        for column, letter in enumerate(line[:COLUMNS]):  # One by one, so that a board's columns line up.
            drawing.text((column * LETTER_WIDTH, row * LINE_HEIGHT), letter, "black")
    return np.asarray(image)
