"""Model selection: which individuals get tested and which is the best, and the curve of their scores."""

import math
from dataclasses import dataclass, field

import numpy as np

from hpcrl.ncnes.networks.architecture import Array
from hpcrl.ncnes.roles.messages import BEST, CHALLENGER, MEAN_POLICY

CURVE_HEADER = (
    "generation,steps,frames,training_record,best_score,test_mean,test_max,test_min,mean_score,"
    "deviation,distance"
)
CURVE_COLUMNS = CURVE_HEADER.split(",")


@dataclass
class ModelSelection:
    """The scores that decide on the best model, which at first is the first process's mean, untested."""

    training_record: float = -math.inf  # The highest fitness of any sample.
    best_score: float = -math.inf  # The best model's mean return in the test that it won.
    has_challenger: bool = False
    curve: Array = field(default_factory=lambda: np.empty((0, len(CURVE_COLUMNS))))

    @property
    def best_is_untested(self) -> bool:
        return self.best_score == -math.inf

    @property
    def steps_at_last_test(self) -> int:
        return int(self.curve[-1, CURVE_COLUMNS.index("steps")]) if len(self.curve) else 0

    def forget_scores(self) -> None:
        """Call when the episodes have changed, so that no later score is compared with an old one."""
        self.training_record = self.best_score = -math.inf

    def candidates(self, generation: int, *, with_mean: bool) -> list[int]:
        """Return the ids that may replace the best model. In generation 0 the mean policy is that model."""
        ids = [CHALLENGER] if self.has_challenger else []
        if with_mean and generation > 0:
            ids.append(MEAN_POLICY)
        return ids

    def select(self, tests: dict[int, Array]) -> int | None:
        """Given test returns by id, return the id that beats the best model's score, if one does."""
        if self.best_is_untested and BEST in tests:
            self.best_score = float(tests[BEST].mean())
        winner = None
        for candidate in (MEAN_POLICY, CHALLENGER):  # A tie goes to the mean, which owes less to luck.
            if candidate in tests and tests[candidate].mean() > self.best_score:
                winner, self.best_score = candidate, float(tests[candidate].mean())
        return winner

    def find_challenger(self, fitness: Array, *, was_tested: bool = True) -> int | None:
        """Return the sample whose fitness is the highest yet, if there is one. It waits for its test."""
        is_record = bool(fitness.max() > self.training_record)
        self.has_challenger = is_record or (self.has_challenger and not was_tested)
        self.training_record = max(self.training_record, float(fitness.max()))
        return int(fitness.argmax()) if is_record else None

    def add_row(self, best: Array, mean: Array, **others: float) -> dict[str, float]:
        """Extend the curve by the best model's and the mean policy's test returns, and return the row."""
        row = others | {
            "training_record": self.training_record,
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
        """Return the contents of curve.csv."""
        rows = [[f"{value:.12g}" if math.isfinite(value) else "" for value in row] for row in self.curve]
        return "".join(",".join(row) + "\n" for row in [CURVE_COLUMNS, *rows])
