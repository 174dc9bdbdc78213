"""Scores as a table, as JSON and as plots."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rich.table import Table

OVERALL = "all sequences"


class Curve(NamedTuple):
    x_label: str
    y_label: str
    x: np.ndarray
    y: np.ndarray


@dataclass(frozen=True)
class Report:
    """Percentages for each sequence and for OVERALL, and the curves behind the latter."""

    scores: dict[str, dict[str, float]]
    curves: list[Curve]

    def table(self) -> Table:
        table = Table("", box=None, pad_edge=False)
        for metric in self.scores[OVERALL]:
            table.add_column(metric, justify="right")
        for name, row in self.scores.items():
            table.add_row(name, *(f"{value:.1f}" for value in row.values()))
        return table

    def write(self, folder: Path) -> None:
        from matplotlib.figure import Figure

        (folder / "scores.json").write_text(json.dumps(self.scores, indent=1) + "\n", "utf-8")
        figure = Figure((4 * len(self.curves), 3.6), layout="constrained")
        for axes, curve in zip(figure.subplots(1, len(self.curves)), self.curves, strict=True):
            axes.plot(curve.x, 100 * curve.y)
            axes.set(xlabel=curve.x_label, ylabel=f"{curve.y_label} (%)", xlim=0, ylim=(0, 101))
            axes.grid(alpha=0.3)
        figure.savefig(folder / "curves.png")
