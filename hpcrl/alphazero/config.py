"""The sections of settings that AlphaZero reads. A game's config adds its own keys and sections."""

from typing import ClassVar, Literal, Protocol, Self

from pydantic import model_validator

from hpcrl.runtime.settings import RunSettings, Section, setting

PLAYING_SIMULATIONS = 200  # For a trained model, unless search.simulations is given again.


class Search(Section):
    simulations: int | None = setting(
        None,
        "Simulations of the tree search for each move. In training, null starts at 16 and grows with the "
        "run. A trained model searches 200 by default, and 16 for eval's rating.",
        ge=1,
        le=1_000_000,
    )
    method: Literal["gumbel", "puct"] = setting(
        "gumbel", "The tree search: Gumbel's with sequential halving, or AlphaZero's PUCT."
    )
    considered: int | None = setting(
        None,
        "Gumbel: moves sampled at the root; null is the square root of the simulations, and 4 at least.",
        ge=1,
        le=10_000,
    )
    value_scale: float = setting(0.4, "Gumbel: the weight of values against priors (c_scale).", gt=0, le=10)
    c_puct: float = setting(1.5, "PUCT: the weight of priors against values.", gt=0)
    unvisited: Literal["parent", "draw"] = setting(
        "parent", "PUCT: the value assumed for an untried move: its parent's, or a draw's."
    )
    random_symmetry: bool = setting(True, "Show the network each position under a random symmetry.")


class SelfPlay(Section):
    games: int | None = setting(
        None, "Games that a worker plays at once; null grows to 64 a core, or 1,024 on a GPU.", ge=1, le=65536
    )
    follow: Literal["newest", "best"] = setting(
        "newest",
        "The network that self-play uses: the newest, or the best, which is the last to have beaten its "
        "predecessor in a test.",
    )
    balanced: float = setting(
        0.75, "Share of games that begin from an opening which the network values as even.", ge=0, le=1
    )
    dirichlet_alpha: float = setting(0.3, "PUCT: the concentration of the Dirichlet noise on priors.", gt=0)
    dirichlet_weight: float = setting(0.25, "PUCT: the share of Dirichlet noise in the priors.", ge=0, le=1)
    noise_at: Literal["root", "all"] = setting("root", "PUCT: the nodes whose priors get Dirichlet noise.")
    sampled_moves: int = setting(
        12, "PUCT: a game's first so many moves are drawn in proportion to their visits.", ge=0
    )


class Replay(Section):
    window: int | None = setting(
        None,
        "Positions kept for replay, over all trainers; null starts at 400,000, and grows with the run.",
        ge=1,
    )
    recent: float = setting(
        0.4, "Batches come only from this newest share of all the positions played so far.", gt=0, le=1
    )
    obvious: float = setting(
        0.1,
        "Of positions with a forced move or a proven result, only this share is kept for training.",
        ge=0,
        le=1,
    )
    value_lambda: float = setting(
        0.6, "TD(lambda) for the value targets: 1 is the game's result, and 0 the search's value.", ge=0, le=1
    )
    start: int = setting(1000, "Positions needed before the first update.", ge=1)
    reuse: float = setting(3.0, "The replay ratio: times that a position is drawn, on average.", gt=0)
    max_lag: float | None = setting(
        0.25,
        "Skip games that began with weights older than this share of the updates; null skips none.",
        gt=0,
        le=1,
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.window and self.start > self.window:
            raise ValueError(f"replay.start={self.start} is more than replay.window={self.window} can hold")
        return self


class Trainer(Section):
    ranks: int | None = setting(None, "Ranks that train; null is enough to keep up with the workers.", ge=1)
    batch_size: int | None = setting(
        None, "Positions in an update, over all trainers; null starts at 64, and grows with the run.", ge=1
    )
    learning_rate: float | None = setting(
        None, "The learning rate; null is inversely proportional to the network's channels.", ge=0
    )
    halve_at: int | None = setting(
        10_000,
        "Updates until the learning rate has halved, by inverse square root decay; null is no decay.",
        ge=1,
    )
    muon: bool = setting(True, "Train the network's blocks with Muon; false is AdamW for all weights.")
    value_weight: float = setting(4.0, "The weight of the value loss, where the policy loss has 1.", gt=0)
    warmup_updates: int = setting(30, "Updates over which the learning rate rises from zero.", ge=0)
    weight_decay: float = setting(1e-2, "Decoupled weight decay, as in AdamW.", ge=0)
    max_gradient_norm: float = setting(5.0, "Gradients are clipped to this norm.", gt=0)
    publish_every: int = setting(40, "Updates between new weights for self-play and the evaluator.", ge=1)
    averaging: float = setting(
        0.04,
        "Play with and save a moving average of the weights, which spans this share of the updates so far; "
        "0 turns averaging off.",
        ge=0,
        le=1,
    )


class Learning(Section):
    rate: float | None = setting(
        None, "Another name for trainer.learning_rate.", sets=("trainer.learning_rate",), ge=0
    )


class Gate(Section):
    """The evaluator's test of a new network against the champion."""

    simulations: int | None = setting(
        8,
        "Simulations a move when a new network is tested against the best so far; null is what self-play "
        "starts with.",
        ge=1,
        le=10**6,
    )
    pairs: int = setting(
        16,
        "Openings in each round of a new network's test against the best, each played from both sides.",
        ge=1,
        le=4096,
    )
    max_pairs: int = setting(
        512, "Most openings in a new network's test against the best; more can show a smaller gain.", ge=1
    )
    false_promotions: float = setting(
        0.05,
        "Highest chance that a new network passes its test without being stronger than the best.",
        gt=0,
        lt=1,
    )
    effort: float = setting(
        0.1, "Most work for testing new networks, as a share of self-play's simulations.", gt=0
    )
    last_seconds: float = setting(
        60.0,
        "Seconds for testing a finished run's last network. The closing rating gets half as many, and 0 "
        "skips both.",
        ge=0,
    )


class Monitor(Section):
    """The matches that rate the run's best network."""

    simulations: int | None = setting(
        None, "Simulations a move in rating matches; null is what self-play starts with.", ge=1, le=10**6
    )
    games: int = setting(32, "Games in each rating match.", ge=1, le=4096)
    effort: float = setting(
        0.04, "Most work for rating matches, as a share of self-play's simulations; 0 plays none.", ge=0
    )
    every_seconds: float | None = setting(
        None, "Seconds between rating matches; null paces them by monitor.effort.", gt=0
    )
    every_steps: int | None = setting(
        None, "Steps between rating matches; overrides monitor.every_seconds and monitor.effort.", ge=1
    )


class AlphaZeroConfig(Protocol):
    """What the roles read of an application's config."""

    game_class: ClassVar[str]  # 'module:attribute' of a `game.Game`, which is built from the config.
    run: RunSettings
    search: Search
    selfplay: SelfPlay
    replay: Replay
    trainer: Trainer
    gate: Gate
    monitor: Monitor
