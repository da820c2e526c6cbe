"""Gomoku's settings. The defaults are the recipe that learns in minutes on a CPU."""

from typing import Literal, Self

from pydantic import model_validator

from hpcrl.runtime.settings import Config, RunSettings, Section, setting

SMALLEST_BOARD, LARGEST_BOARD = 5, 22
PLAYING_SIMULATIONS = 200  # For a trained model, unless search.simulations is given again.
MOST_HISTORY = 8
MOST_NODES = 10**9  # A move, for the classical engine.

RuleName = Literal["freestyle", "standard", "renju"]


class Board(Section):
    size: int = setting(11, "Points along each side.", fixed=True, ge=SMALLEST_BOARD, le=LARGEST_BOARD)
    connect: int = setting(5, "Stones in a row that win.", fixed=True, ge=3)
    rule: RuleName = setting("freestyle", "What wins, and what is forbidden.", fixed=True)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.connect > self.size:
            raise ValueError(f"board.connect={self.connect} does not fit on board.size={self.size}")
        if self.rule == "renju" and self.connect != 5:
            raise ValueError("board.rule=renju needs board.connect=5")
        return self


class Network(Section):
    lines: bool = setting(
        True, "Blocks pass messages along the lines; false is 3x3 convolutions.", fixed=True, formerly=False
    )
    blocks: int = setting(6, "Residual blocks.", fixed=True, ge=1, le=64)
    channels: int = setting(32, "Channels at each point.", fixed=True, ge=1, le=512)
    history: int = setting(
        1, "Input planes for each player: its last positions.", fixed=True, ge=1, le=MOST_HISTORY
    )
    shapes: bool = setting(True, "Also show it the line shapes at each point.", fixed=True, formerly=False)
    dilated: bool = setting(
        True, "Without lines: blocks start by looking two points away.", fixed=True, formerly=False
    )


class Search(Section):
    simulations: int = setting(16, "Simulations for each move.", ge=1, le=1_000_000)
    method: Literal["gumbel", "puct"] = setting("gumbel", "How the tree chooses moves.")
    considered: int = setting(4, "Gumbel: moves sampled at the root.", ge=1, le=LARGEST_BOARD**2)
    value_scale: float = setting(0.4, "Gumbel: weight of values, from -1 to 1, against priors.", gt=0, le=10)
    c_puct: float = setting(1.5, "PUCT: weight of priors against values.", gt=0)
    unvisited: Literal["parent", "draw"] = setting("parent", "PUCT: the value assumed for an untried move.")
    keep_subtree: bool = setting(False, "PUCT: in self-play, keep the played move's subtree.")
    random_symmetry: bool = setting(True, "Show the network each position under a random symmetry.")
    solver: bool = setting(True, "Prove wins by fours, and skip moves that lose to one.", formerly=False)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.keep_subtree and self.method != "puct":
            raise ValueError("search.keep_subtree=true needs search.method=puct")
        return self


class SelfPlay(Section):
    games: int | None = setting(
        None, "Games that a worker plays at once; null is 64 a core, or 1,024 on a GPU.", ge=1, le=65536
    )
    follow: Literal["newest", "best"] = setting("newest", "Play the trainer's network, or the gate's winner.")
    dirichlet_alpha: float = setting(0.3, "PUCT: concentration of the noise on priors.", gt=0)
    dirichlet_weight: float = setting(0.25, "PUCT: share of that noise.", ge=0, le=1)
    noise_at: Literal["root", "all"] = setting("root", "PUCT: the nodes that get that noise.")
    sampled_moves: int = setting(12, "PUCT: first moves of a game that are drawn by their visits.", ge=0)
    opening_stones: int = setting(
        4, "Games begin with up to this many random stones.", formerly=0, ge=0, le=4
    )
    agree_draws: bool = setting(True, "End games that stay level on a crowded board.", formerly=False)


class Replay(Section):
    window: int = setting(400_000, "Most recent positions kept, over all trainers.", ge=1)
    recent: float = setting(
        0.4, "Draw only from this newest share of all positions.", formerly=1.0, gt=0, le=1
    )
    obvious: float = setting(0.1, "Share kept of forced and decided positions.", formerly=1.0, ge=0, le=1)
    value_lambda: float = setting(
        0.6, "Value targets: 1 is the game's result, 0 the search's value.", formerly=1.0, ge=0, le=1
    )
    start: int = setting(1000, "Positions needed before the first update.", ge=1)
    reuse: float = setting(3.0, "Times that each position is drawn, on average.", gt=0)
    records: str | None = setting(None, "A folder or file of game records that fills a new run's window.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.start > self.window:
            raise ValueError(f"replay.start={self.start} is more than replay.window={self.window} can hold")
        return self


class Trainer(Section):
    ranks: int | None = setting(None, "Ranks that train; null is enough to keep up with the workers.", ge=1)
    batch_size: int | None = setting(
        None, "Positions in an update, over all trainers; null is 64 each, or 512 on a GPU.", ge=1
    )
    learning_rate: float | None = setting(
        None, "The step size; null is 0.2 / network.channels, or 0.05 without lines.", ge=0
    )
    halve_at: int | None = setting(
        10_000, "Update by which it has halved, falling as a root; null keeps it.", formerly=None, ge=1
    )
    muon: bool = setting(True, "Train the blocks by Muon, and only the rest by AdamW.", formerly=False)
    value_weight: float = setting(4.0, "Of the value's loss, against the policy's.", formerly=1.0, gt=0)
    shape_prior: bool = setting(
        True, "A new network's policy starts out liking strong shapes.", formerly=False
    )
    warmup_updates: int = setting(30, "Updates over which the step size rises from zero.", ge=0)
    weight_decay: float = setting(1e-2, "AdamW's decoupled weight decay.", ge=0)
    max_gradient_norm: float = setting(5.0, "Longer gradients are scaled down to this.", gt=0)
    publish_every: int = setting(40, "Updates between networks offered to the other roles.", ge=1)
    averaging: float = setting(
        0.04, "Those networks are a moving average over this share of the updates.", formerly=0.0, ge=0, le=1
    )


class Gate(Section):
    simulations: int | None = setting(8, "Simulations a move; null is search.simulations.", ge=1, le=10**6)
    pairs: int = setting(16, "Openings played at once, each with both colours.", ge=1, le=4096)
    max_pairs: int = setting(512, "Most openings for a candidate; more can show a smaller gain.", ge=1)
    false_promotions: float = setting(0.05, "Highest chance that a network no stronger passes.", gt=0, lt=1)
    effort: float = setting(0.1, "Most work for the gate, as a share of self-play's simulations.", gt=0)
    last_seconds: float = setting(
        60.0, "Most time for a finished run's last match. Its last rating gets half as much.", ge=0
    )


class Monitor(Section):
    simulations: int | None = setting(None, "Simulations a move; null is search.simulations.", ge=1, le=10**6)
    games: int = setting(32, "Games in each match.", ge=1, le=4096)
    playouts: int = setting(200, "The first opponent's playouts a move.", ge=1, le=10**6)
    increase: int | None = setting(None, "Playouts added after a clean sweep; null doubles them.", ge=1)
    max_playouts: int = setting(200, "After these the classical engine takes over.", ge=1, le=10**6)
    max_nodes: int = setting(102_400, "That engine's top level; 0 leaves it out.", ge=0, le=MOST_NODES)
    effort: float = setting(0.04, "Most work for the monitor, as a share of self-play's simulations.", ge=0)


class GomokuConfig(Config):
    run: RunSettings = RunSettings(dir="runs/gomoku", steps=5_000_000)
    board: Board = Board()
    network: Network = Network()
    search: Search = Search()
    selfplay: SelfPlay = SelfPlay()
    replay: Replay = Replay()
    trainer: Trainer = Trainer()
    gate: Gate = Gate()
    monitor: Monitor = Monitor()
