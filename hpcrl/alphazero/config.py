"""The sections of settings that AlphaZero reads. A game's config adds its own keys and sections."""

from typing import ClassVar, Literal, Protocol, Self

from pydantic import model_validator

from hpcrl.runtime.settings import RunSettings, Section, setting

PLAYING_SIMULATIONS = 200  # For a trained model, unless search.simulations is given again.


class Search(Section):
    simulations: int | None = setting(
        None, "Simulations for each move; null starts at 16, and grows.", ge=1, le=1_000_000
    )
    method: Literal["gumbel", "puct"] = setting("gumbel", "How the tree chooses moves.")
    considered: int | None = setting(
        None,
        "Gumbel: moves sampled at the root; null is the square root of the simulations, and 4 at least.",
        ge=1,
        le=10_000,
    )
    value_scale: float = setting(0.4, "Gumbel: weight of values, from -1 to 1, against priors.", gt=0, le=10)
    c_puct: float = setting(1.5, "PUCT: weight of priors against values.", gt=0)
    unvisited: Literal["parent", "draw"] = setting("parent", "PUCT: the value assumed for an untried move.")
    random_symmetry: bool = setting(True, "Show the network each position under a random symmetry.")


class SelfPlay(Section):
    games: int | None = setting(
        None, "Games that a worker plays at once; null grows to 64 a core, or 1,024 on a GPU.", ge=1, le=65536
    )
    follow: Literal["newest", "best"] = setting("newest", "Play the trainer's network, or the gate's winner.")
    balanced: float = setting(0.75, "Share of games that begin from a balanced opening.", ge=0, le=1)
    dirichlet_alpha: float = setting(0.3, "PUCT: concentration of the noise on priors.", gt=0)
    dirichlet_weight: float = setting(0.25, "PUCT: share of that noise.", ge=0, le=1)
    noise_at: Literal["root", "all"] = setting("root", "PUCT: the nodes that get that noise.")
    sampled_moves: int = setting(12, "PUCT: first moves of a game that are drawn by their visits.", ge=0)


class Replay(Section):
    window: int | None = setting(
        None, "Most recent positions kept, over all trainers; null starts at 400,000, and grows.", ge=1
    )
    recent: float = setting(0.4, "Draw only from this newest share of all positions.", gt=0, le=1)
    obvious: float = setting(0.1, "Share kept of forced and decided positions.", ge=0, le=1)
    value_lambda: float = setting(
        0.6, "Value targets: 1 is the game's result, 0 the search's value.", ge=0, le=1
    )
    start: int = setting(1000, "Positions needed before the first update.", ge=1)
    reuse: float = setting(3.0, "The replay ratio: times that a position is drawn, on average.", gt=0)
    max_lag: float | None = setting(
        0.25,
        "Learn from no game whose first weights are older than this share of the updates.",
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
        None, "Positions in an update, over all trainers; null starts at 64, and grows.", ge=1
    )
    batch_by_ranks: bool = setting(
        False, "A null batch_size is 64 for each trainer instead, or 512 on a GPU."
    )
    learning_rate: float | None = setting(None, "The step size; null suits the network's width.", ge=0)
    halve_at: int | None = setting(
        10_000, "Update by which it has halved, falling as a root; null keeps it.", ge=1
    )
    muon: bool = setting(True, "Train the blocks by Muon, and only the rest by AdamW.")
    value_weight: float = setting(4.0, "Of the value's loss, against the policy's.", gt=0)
    warmup_updates: int = setting(30, "Updates over which the step size rises from zero.", ge=0)
    weight_decay: float = setting(1e-2, "AdamW's decoupled weight decay.", ge=0)
    max_gradient_norm: float = setting(5.0, "Longer gradients are scaled down to this.", gt=0)
    publish_every: int = setting(40, "Updates between networks offered to the other roles.", ge=1)
    averaging: float = setting(
        0.04, "Those networks are a moving average over this share of the updates.", ge=0, le=1
    )


class Learning(Section):
    rate: float | None = setting(
        None, "Another name for trainer.learning_rate.", sets=("trainer.learning_rate",), ge=0
    )


class Gate(Section):
    simulations: int | None = setting(8, "Simulations a move; null is self-play's first.", ge=1, le=10**6)
    pairs: int = setting(16, "Openings played at once, each with both colours.", ge=1, le=4096)
    max_pairs: int = setting(512, "Most openings for a candidate; more can show a smaller gain.", ge=1)
    false_promotions: float = setting(0.05, "Highest chance that a network no stronger passes.", gt=0, lt=1)
    effort: float = setting(0.1, "Most work for the gate, as a share of self-play's simulations.", gt=0)
    last_seconds: float = setting(
        60.0,
        "Most time for further rounds of the last match, and half for the last rating; 0 skips both.",
        ge=0,
    )


class Monitor(Section):
    simulations: int | None = setting(None, "Simulations a move; null is self-play's first.", ge=1, le=10**6)
    games: int = setting(32, "Games in each match.", ge=1, le=4096)
    effort: float = setting(0.04, "Most work for the monitor, as a share of self-play's simulations.", ge=0)
    every_seconds: float | None = setting(None, "Time between matches, in place of monitor.effort.", gt=0)
    every_steps: int | None = setting(None, "Steps between matches, in place of both others.", ge=1)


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
