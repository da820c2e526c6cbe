"""Gomoku's settings. The defaults learn in minutes on a CPU."""

from typing import ClassVar, Literal, Self

from pydantic import model_validator

from hpcrl.alphazero import config as alphazero
from hpcrl.alphazero.config import Gate, Learning
from hpcrl.runtime.settings import Config, RunSettings, Section, setting

SMALLEST_BOARD, LARGEST_BOARD = 5, 22
MOST_HISTORY = 8
MOST_NODES = 10**9  # A move, for the classical engine.
FIRST_BLOCKS, FIRST_CHANNELS = 6, 32
# Adam moves each weight alike, so a wider layer needs smaller steps, and so does a 3x3 convolution.
RATE_TIMES_CHANNELS, LINE_RATE_TIMES_CHANNELS = 0.05, 0.2

RuleName = Literal["freestyle", "standard", "renju"]


class Board(Section):
    size: int = setting(
        11, "Points along each side of the board.", fixed=True, ge=SMALLEST_BOARD, le=LARGEST_BOARD
    )
    connect: int = setting(5, "Stones in a row that win.", fixed=True, ge=3)
    rule: RuleName = setting(
        "freestyle",
        "The rule: in freestyle longer rows win too, in standard they do not, and renju also forbids black "
        "some moves.",
        fixed=True,
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.connect > self.size:
            raise ValueError(f"board.connect={self.connect} does not fit on board.size={self.size}")
        if self.rule == "renju" and self.connect != 5:
            raise ValueError("board.rule=renju needs board.connect=5")
        return self


class Network(Section):
    lines: bool = setting(
        True,
        "The network's blocks pass messages along the board's lines; false is 3x3 convolutions.",
        fixed=True,
    )
    blocks: int | None = setting(
        None, "The network's residual blocks; null starts at 6, and grows.", fixed=True, ge=1, le=64
    )
    channels: int | None = setting(
        None, "The network's channels at each point; null starts at 32, and grows.", fixed=True, ge=1, le=512
    )
    points: int | None = setting(
        None,
        "With network.lines, the blocks look only at so many points, those with the strongest threats; null "
        "starts at 48 and grows, and 0 is all points.",
        fixed=True,
        ge=0,
        le=LARGEST_BOARD**2,
    )
    history: int = setting(
        1, "The network sees each player's stones at so many recent turns.", fixed=True, ge=1, le=MOST_HISTORY
    )
    shapes: bool = setting(
        True,
        "The network sees the shapes, such as open threes, that a stone at each point would make.",
        fixed=True,
    )
    dilated: bool = setting(
        True, "With network.lines=false, each block's first convolution has a dilation of 2.", fixed=True
    )

    def learning_rate(self, channels: int) -> float:
        """Return the default at this width."""
        return (LINE_RATE_TIMES_CHANNELS if self.lines else RATE_TIMES_CHANNELS) / channels


class Search(alphazero.Search):
    solver: bool = setting(
        True,
        "The search proves wins by continuous fours, and skips moves that leave the opponent an open or "
        "double four.",
    )
    keep_subtree: bool = setting(False, "PUCT: self-play reuses the search's subtree for the next move.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.keep_subtree and self.method != "puct":
            raise ValueError("search.keep_subtree=true needs search.method=puct")
        return self


class SelfPlay(alphazero.SelfPlay):
    opening_stones: int = setting(
        4, "Games without a balanced opening begin with up to this many random stones.", ge=0, le=4
    )
    agree_draws: bool = setting(
        True, "Call a game drawn when both sides value it as even on a crowded board."
    )


class Replay(alphazero.Replay):
    records: str | None = setting(
        None, "A folder or file of game records (SGF, PSQ or pos) that fills a new run's replay."
    )


class Trainer(alphazero.Trainer):
    shape_prior: bool = setting(
        True, "A new network's policy starts out preferring moves that make or block threes and fours."
    )


class Monitor(alphazero.Monitor):
    playouts: int = setting(
        200, "Playouts a move of rollout MCTS, the first opponent in rating matches.", ge=1, le=10**6
    )
    increase: int | None = setting(
        None,
        "Playouts added to rollout MCTS when it has lost every game of a rating match; null doubles them.",
        ge=1,
    )
    max_playouts: int = setting(
        200,
        "Most playouts a move of rollout MCTS in rating matches, after which the classical engine takes "
        "over.",
        ge=1,
        le=10**6,
    )
    max_nodes: int = setting(
        25_600,
        "Most nodes a move of the classical engine in rating matches; 0 leaves it out.",
        ge=0,
        le=MOST_NODES,
    )


class GomokuConfig(Config):
    game_class: ClassVar[str] = "hpcrl.gomoku.training:Gomoku"

    run: RunSettings = RunSettings(dir="runs/gomoku", steps=20_000_000)
    board: Board = Board()
    network: Network = Network()
    search: Search = Search()
    selfplay: SelfPlay = SelfPlay()
    replay: Replay = Replay()
    trainer: Trainer = Trainer()
    learning: Learning = Learning()
    gate: Gate = Gate()
    monitor: Monitor = Monitor()
