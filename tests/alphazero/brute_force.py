"""Exact values of OpenSpiel's small games, by trying every line."""

import pyspiel


class Solver:
    def __init__(self, game_id):
        self.game, self._values = pyspiel.load_game(game_id), {}

    def value(self, state):
        """Return 1, 0 or -1 for player 0, with best play."""
        if state.is_terminal():
            return state.returns()[0]
        key = str(state), state.current_player()
        if key not in self._values:
            best = min if state.current_player() else max
            self._values[key] = best(self.value(state.child(action)) for action in state.legal_actions())
        return self._values[key]

    def first_moves_lost(self, agent):
        """Return (first move, agent's side) wherever any line of best play beats the agent."""
        start = self.game.new_initial_state()
        starts = [(move, side) for move in start.legal_actions() for side in (0, 1)]
        return [(move, side) for move, side in starts if self._can_beat(agent, side, start.child(move))]

    def _can_beat(self, agent, side, state):
        if state.is_terminal():
            return state.returns()[side] < 0
        if state.current_player() == side:
            return self._can_beat(agent, side, state.child(agent.act(state)))
        children = map(state.child, state.legal_actions())
        return any(
            self._can_beat(agent, side, one) for one in children if self.value(one) == self.value(state)
        )
