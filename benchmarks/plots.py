"""Accuracy against speed."""

from pathlib import Path


def plot_tradeoff(
    path: Path, score: str, curves: dict[str, dict[str, tuple[float, float]]]
) -> None:
    """`curves` has, for each tracker and each of its settings, a score and the ms for a frame."""
    from matplotlib.figure import Figure

    figure = Figure((5.5, 3.6), layout="constrained")
    axes = figure.subplots()
    for tracker, points in curves.items():
        scores, rates = zip(*((value, 1000 / ms) for value, ms in points.values()), strict=True)
        axes.plot(rates, scores, "o-", label=tracker)
        for setting, place in zip(points, zip(rates, scores, strict=True), strict=True):
            axes.annotate(setting, place, (4, 4), textcoords="offset points", fontsize=7)
    axes.set(xlabel="frames a second", ylabel=score, xlim=0)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)
