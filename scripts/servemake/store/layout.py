"""Where things lie in results/."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Layout:
    root: Path

    @property
    def report(self) -> Path:
        return self.root / "PERF_REPORT.html"

    @property
    def points_csv(self) -> Path:
        return self.root / "points.csv"

    @property
    def plots(self) -> Path:
        return self.root / "plots"

    @property
    def imports(self) -> Path:
        return self.root / "imports"

    @property
    def work(self) -> Path:
        """What can be rebuilt from the rest, and may be deleted."""
        return self.root / ".work"
