"""What a run has spent, and how that stands against its budgets."""

from dataclasses import dataclass

from hpcrl.runtime.settings import RunSettings


@dataclass
class Counters:
    steps: int = 0
    updates: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0

    def fractions(self, run: RunSettings) -> dict[str, float]:
        """Return the fraction spent of each budget that is set."""
        spent = {"steps": self.steps, "updates": self.updates, "minutes": self.seconds / 60}
        return {name: used / getattr(run, name) for name, used in spent.items() if getattr(run, name)}

    def progress(self, run: RunSettings) -> float:
        """Return the largest fraction spent of any budget, from 0 to 1."""
        return min(1.0, max(self.fractions(run).values(), default=0.0))

    def __str__(self) -> str:
        return f"{self.steps:,} steps, {self.updates:,} updates, {self.seconds / 60:.1f} minutes"
