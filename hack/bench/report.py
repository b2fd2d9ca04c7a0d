"""Rows of measurements, and the table that they make."""

import os
import platform
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True)
class Row:
    """Samples of ours, beside those of a peer or a floor taken in the same run."""

    work: str
    unit: str
    ours: Sequence[float]
    other: Sequence[float] = ()
    against: str = ""
    """What `other` is, such as "Go processor" or "floor"."""
    at_most: float | None = None
    """The target: for the ratio ours / other if there is an other, else for our median."""
    at_least: float | None = None

    @property
    def score(self) -> float:
        return median(self.ours) / (median(self.other) if self.other else 1)

    def cells(self) -> list[str]:
        unit = "×" if self.other else f" {self.unit}"  # noqa: RUF001
        target = ""
        if self.at_most is not None:
            target = (
                f"≤ {self.at_most:g}{unit}: {'met' if self.score <= self.at_most else 'MISSED'}"
            )
        elif self.at_least is not None:
            met = self.score >= self.at_least
            target = f"≥ {self.at_least:g}{unit}: {'met' if met else 'MISSED'}"
        other = f"{self.against}: {_spread(self.other, self.unit)}" if self.other else ""
        ratio = f"{_number(self.score)}{unit}" if self.other else ""
        return [self.work, _spread(self.ours, self.unit), other, ratio, target]


def alternate(runs: int, *contenders: Callable[[], object]) -> list[list]:
    """Each contender's results. They take turns, so that a slow minute hits all alike."""
    rounds = [[contender() for contender in contenders] for _ in range(runs)]
    return [list(results) for results in zip(*rounds, strict=True)]


def cpu_seconds(pid: int) -> float:
    """By Linux's CPU clock of that process, since /proc counts only in steps of 10 ms."""
    return time.clock_gettime(~pid << 3 | 2)


def peak_megabytes(pid: int) -> float:
    with open(f"/proc/{pid}/status") as status:  # noqa: PTH123
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024e-6


def print_table(rows: Iterable[Row]) -> None:
    """Markdown, each row as soon as it is measured."""
    python = f"{platform.python_implementation()} {platform.python_version()}"
    print(f"{python}, {os.cpu_count()} cores. Medians, with the range of the runs.\n")
    print("| Work | Ours | Beside | Ratio | Target |\n|---|---|---|---|---|", flush=True)
    for row in rows:
        print(f"| {' | '.join(row.cells())} |", flush=True)


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _spread(samples: Sequence[float], unit: str) -> str:
    low, high = min(samples), max(samples)
    spread = f" ({_number(low)} to {_number(high)})" if low != high else ""
    return f"{_number(median(samples))} {unit}{spread}"
