"""Many self-play games, advanced together, and the finished ones as arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hpcrl.gomoku.config import GomokuConfig
from hpcrl.gomoku.game import Game, rules_of
from hpcrl.gomoku.inference import Inference
from hpcrl.gomoku.planes import Floats
from hpcrl.gomoku.search import Searches
from hpcrl.gomoku.weights import input_planes


@dataclass(frozen=True)
class Games:
    """G games of P moves in all, one after another."""

    moves: NDArray[np.int16]  # [P]
    policies: NDArray[np.float16]  # [P, A]: the search's policy before each move.
    lengths: NDArray[np.int16]  # [G]
    outcomes: NDArray[np.int8]  # [G], for black

    @classmethod
    def of(cls, played: Sequence[tuple[Game, Sequence[Floats]]], area: int) -> Self:
        return cls(
            np.array([move for game, _ in played for move in game.moves], np.int16),
            np.array([policy for _, policies in played for policy in policies], np.float16).reshape(-1, area),
            np.array([len(game.moves) for game, _ in played], np.int16),
            np.array([game.outcome or 0 for game, _ in played], np.int8),
        )

    @classmethod
    def joined(cls, parts: Iterable["Games"]) -> Self:
        listed = list(parts)
        return cls(*(np.concatenate([getattr(part, field.name) for part in listed]) for field in fields(cls)))

    def positions(self) -> dict[str, NDArray[Any]]:
        """Return a row for each move: the board before it, the policy, and the result for the mover."""
        game = np.repeat(np.arange(len(self.lengths)), self.lengths)
        ply = (np.arange(len(game)) - (np.cumsum(self.lengths) - self.lengths)[game]).astype(np.int16)
        final = np.zeros((len(self.lengths), self.policies.shape[1]), np.int16)
        final[game, self.moves] = ply + 1
        stones = np.where(final[game] <= ply[:, None], final[game], 0)
        result = np.where(ply % 2, -1, 1) * self.outcomes[game]
        return {"stones": stones, "ply": ply, "policy": self.policies, "result": result}


def position_columns(area: int) -> dict[str, tuple[tuple[int, ...], Any]]:
    return {
        "stones": ((area,), np.int16),
        "ply": ((), np.int16),
        "policy": ((area,), np.float16),
        "result": ((), np.int8),
    }


class SelfPlay:
    """Each game moves on as soon as its own search ends, so every batch is full."""

    def __init__(self, config: GomokuConfig, games: int, rng: np.random.Generator) -> None:
        self._rules, self._rng = rules_of(config.board), rng
        self._sampled_moves = config.selfplay.sampled_moves if config.search.method == "puct" else 0
        planes = input_planes(config.network)
        self.searches = Searches(self._rules, config.search, games, planes, rng, exploration=config.selfplay)
        self._playing: list[tuple[Game, list[Floats]]] = [(Game(self._rules), []) for _ in range(games)]
        self._over: list[tuple[Game, list[Floats]]] = []
        self.simulations = 0
        for slot, (game, _) in enumerate(self._playing):
            self.searches.start(slot, game)

    def step(self, network: Inference) -> None:
        """Take the last batch's answers, make the moves that are ready, and submit the next batch."""
        self.searches.listen()
        while finished := self.searches.finished():
            for slot in finished:
                self._move(slot)
        self.searches.ask(network)

    def take_finished(self) -> Games | None:
        over, self._over = self._over, []
        return Games.of(over, self._rules.area) if over else None

    def state(self) -> dict[str, Any]:
        return {"playing": vars(Games.of(self._playing, self._rules.area)), "searches": self.searches.state()}

    def restore(self, state: dict[str, Any]) -> None:
        saved = Games(**state["playing"])
        ends = np.cumsum(saved.lengths)[:-1]
        self._playing = [
            (Game(self._rules, moves), list(policies.astype(np.float32)))
            for moves, policies in zip(
                np.split(saved.moves, ends), np.split(saved.policies, ends), strict=True
            )
        ]
        self.searches.restore(state["searches"])

    def _move(self, slot: int) -> None:
        game, policies = self._playing[slot]
        found = self.searches.conclude(slot)
        self.simulations += found.simulations
        move = found.move
        if game.ply < self._sampled_moves:
            shares = found.policy.cumsum(dtype=np.float64)
            move = int(np.searchsorted(shares, self._rng.random() * shares[-1], side="right"))
        game.play(move)
        policies.append(found.policy)
        if game.outcome is not None:
            self._over.append(self._playing[slot])
            game = Game(self._rules)
            self._playing[slot] = game, []
        self.searches.start(slot, game, follows_last=game.ply > 0)
