"""Which policies get tested, which one is the best, and the training curve."""

import math
from dataclasses import dataclass, field

import numpy as np

from hpcrl.ncnes.messages import BEST, CHALLENGER, LEADING_MEAN
from hpcrl.ncnes.model import Array

CURVE_COLUMNS = (
    "generation",
    "steps",
    "frames",
    "training_record",
    "best_score",
    "test_mean",
    "test_max",
    "test_min",
    "mean_score",
    "deviation",
    "distance",
)


@dataclass
class Standings:
    """At first the best model is the first process's mean, untested."""

    record: float = -math.inf  # The highest fitness of any sample.
    best_score: float = -math.inf  # The best model's test mean when it was adopted.
    has_challenger: bool = False
    curve: Array = field(default_factory=lambda: np.empty((0, len(CURVE_COLUMNS))))

    @property
    def best_is_untested(self) -> bool:
        return self.best_score == -math.inf

    def forget_scores(self) -> None:
        """Call when the episodes have changed, so that no later score is compared with an old one."""
        self.record = self.best_score = -math.inf

    def candidates(self, generation: int, *, with_mean: bool) -> list[int]:
        """Return who may replace the best model. In generation 0 the leading mean is that model."""
        return [CHALLENGER] * self.has_challenger + [LEADING_MEAN] * (with_mean and generation > 0)

    def judge(self, tests: dict[int, Array]) -> int | None:
        """Return the subject that replaces the best model, if its test mean is higher."""
        if self.best_is_untested and BEST in tests:
            self.best_score = float(tests[BEST].mean())
        winner = None
        for subject in (LEADING_MEAN, CHALLENGER):  # A tie goes to the mean, which owes less to luck.
            if subject in tests and tests[subject].mean() > self.best_score:
                winner, self.best_score = subject, float(tests[subject].mean())
        return winner

    def find_challenger(self, fitness: Array) -> int | None:
        """Return the sample that breaks the training record, if one does. The next round tests it."""
        self.has_challenger = bool(fitness.max() > self.record)
        self.record = max(self.record, float(fitness.max()))
        return int(fitness.argmax()) if self.has_challenger else None

    def add_row(self, best: Array, mean: Array, **others: float) -> dict[str, float]:
        """Extend the curve by the best model's and the leading mean's test scores. Return the row."""
        row = others | {
            "training_record": self.record,
            "best_score": self.best_score,
            "test_mean": float(best.mean()),
            "test_max": float(best.max()),
            "test_min": float(best.min()),
            "mean_score": float(mean.mean()),
        }
        earlier = self.curve[self.curve[:, 0] < row["generation"]]  # A continued run tests its last again.
        self.curve = np.vstack([earlier, [row[name] for name in CURVE_COLUMNS]])
        return row

    def curve_text(self) -> str:
        rows = [[f"{value:.12g}" if math.isfinite(value) else "" for value in row] for row in self.curve]
        return "".join(",".join(row) + "\n" for row in [CURVE_COLUMNS, *rows])
