"""What AlphaZero needs of a game: its rules and search, its encoding, its networks and its ladder.

There are A actions, numbered from 0. The players are 0 and 1, and their turns need not alternate.
"""

import pkgutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hpcrl.nn.arrays import Floats

if TYPE_CHECKING:
    from hpcrl.alphazero.config import AlphaZeroConfig
    from hpcrl.alphazero.experience import Games
    from hpcrl.alphazero.match import Player
    from hpcrl.alphazero.scores import Tally
    from hpcrl.alphazero.snapshot import Snapshot
    from hpcrl.rl.inference import Inference
    from hpcrl.rl.replay import Rows


class State(Protocol):
    """One game, as far as it has been played."""

    moves: list[int]
    outcome: int | None  # For player 0, once it is over: 1, 0 or -1.

    @property
    def player(self) -> int:
        """Who is to move."""

    @property
    def movers(self) -> Sequence[int]:
        """Who made each of the moves."""

    def play(self, move: int, /) -> None: ...


@dataclass(frozen=True)
class SearchResult:
    move: int
    value: float  # To the mover, from -1 to 1.
    policy: Floats  # [A]
    simulations: int
    obvious: bool  # The rules or a proof left nothing to choose.


class Search(Protocol):
    """Searches in several slots, whose leaves share each batch of the network. It may be compiled code."""

    evaluations: int  # Leaves so far.

    def start(self, slot: int, state: Any, /, *, follows_last: bool = False) -> None:
        """Begin a search. `follows_last` says that the state is one move on from this slot's last."""

    def select_leaves(self) -> NDArray[Any]:
        """Advance every search to a leaf that needs the network, and return their inputs [N, ...].

        N may be 0. The inputs are valid until the next call, and `expand` must come before it.
        """

    def expand(self, logits: Floats, values: Floats) -> None:
        """Expand those leaves with the network's logits [N, A], and back up its values [N]."""

    def finished(self) -> list[int]:
        """Return the slots whose results are ready."""

    def take_result(self, slot: int) -> SearchResult:
        """End a search, and free its slot."""

    def state(self) -> dict[str, Any]: ...

    def restore(self, state: dict[str, Any]) -> None: ...


class Encoding(Protocol):
    """Positions as rows of the replay window, and as a network's inputs under the game's S symmetries."""

    symmetries: int
    columns: Mapping[str, tuple[tuple[int, ...], DTypeLike]]  # The shapes and types of a stored position.

    def inputs(self, openings: Sequence[Sequence[int]]) -> NDArray[Any]:
        """Return the network's inputs [B, ...] for the positions after B lists of moves."""

    def positions(self, games: "Games", kept: NDArray[np.bool_]) -> "Rows":
        """Return the `columns` of the position before each of the moves that are `kept` [P]."""

    def examples(self, rows: "Rows", symmetries: NDArray[np.int64]) -> tuple[NDArray[Any], ...]:
        """Return B stored rows under these symmetries: inputs, policies [B, A], and 1 for illegal moves."""

    def permutations(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return where each symmetry takes the numbers of a flattened input from, and the actions [S, A].

        Symmetry 0 changes nothing. With these a GPU turns `examples` for itself.
        """


class Networks(Protocol):
    """Makes, grows and runs a game's networks. It imports torch only on use."""

    def new(self) -> "Snapshot":
        """Return a new run's network, with weights from the run's seed."""

    def require_fit(self, snapshot: "Snapshot", source: str) -> None:
        """Raise UsageError unless a run with these settings can start from the network in `source`."""

    def grown(self, snapshot: "Snapshot", steps: int) -> "Snapshot | None":
        """Return the next larger network, made from this one, if one is due after so many steps."""

    def cost(self, snapshot: "Snapshot") -> float:
        """Return roughly how many multiplications a simulation with this network is worth."""

    def learning_rate(self, snapshot: "Snapshot") -> float:
        """Return the default for this network."""

    def module(self, snapshot: "Snapshot") -> Any:
        """Return a torch module that gives logits and values. Muon trains its `hidden_matrices()`.

        It may also have `add_gradients_on_cpu(batch, policy_weight, value_weight)`, in place of autograd,
        and `static_sizes`, as in `rl.inference.device`.
        """

    def inference(self, snapshot: "Snapshot", device: str, threads: int) -> "Inference": ...


class Level(Protocol):
    """An opponent on the monitor's ladder, as a frozen dataclass of JSON values."""

    @property
    def rating(self) -> float: ...

    def player(self) -> "Player": ...

    def metrics(self) -> dict[str, int]:
        """Return what the monitor logs of it."""


class Ladder(Protocol):
    """The monitor's opponents, from the weakest up."""

    def first(self) -> Level: ...

    def restored(self, fields: Mapping[str, Any]) -> Level:
        """Return the level whose fields a checkpoint holds."""

    def after(self, level: Any, tally: "Tally") -> Level | None:
        """Return the opponent after this result: the same one, a stronger one, or None past the top."""


class Game(Protocol):
    """A game's rules and its search, with the other three parts. It is built from the config."""

    app: str  # The name of its application.
    actions: int
    description: Mapping[str, Any]  # Stored with archived games.
    encoding: Encoding
    networks: Networks
    ladder: Ladder

    def new_state(self, moves: Iterable[int] = ()) -> State: ...

    def selfplay_opening(self, rng: np.random.Generator) -> list[int]:
        """Return random first moves, which are not learnt from."""

    def candidate_opening(self, rng: np.random.Generator) -> list[int]:
        """Return random first moves that do not end the game. Balanced openings are chosen among these."""

    def may_agree_draw(self, state: Any) -> bool:
        """Tell whether self-play may end this game once both sides see it as level."""

    def search(
        self, slots: int, rng: np.random.Generator, *, simulations: int | None = None, explore: bool = False
    ) -> Search:
        """Return empty searches. `simulations` replaces the config's, and `explore` is for self-play."""

    def recorded_games(self) -> "tuple[Games, str] | None":
        """Return any games that fill a new run's window, and a report on them."""


def load_game(config: "AlphaZeroConfig") -> Game:
    return pkgutil.resolve_name(config.game_class)(config)
