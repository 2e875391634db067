"""A study's scores as curves: a thin line for each run, and a thick one for a cell's mean."""

import io
import textwrap
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from cdlgan_api import schemas
from cdlgan_store.jobs.metrics import Points

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Against = Literal["steps", "time"]
_DASHES = ("-", "--", "-.", ":")
_COLOURS = 10
MAX_CELLS = _COLOURS * len(_DASHES)

# matplotlib is not thread-safe.
_drawing = threading.Lock()


class Curve(NamedTuple):
    outcome: str
    points: Points


def _rows(points: Points, score: str, against: Against) -> list[tuple[float, float, float]]:
    """The step, x and y of each point."""
    return [
        (step, step if against == "steps" else values["train_seconds"], values[score])
        for step, values in points.items()
        if score in values
    ]


def line_of(points: Points, score: str, against: Against) -> list[tuple[float, float]]:
    return [(x, y) for _, x, y in _rows(points, score, against)]


def mean_curve(curves: Sequence[Curve], score: str, against: Against) -> list[tuple[float, float]]:
    """Over the runs that the table counts, at equal shares of their lengths.

    Runs that go by the clock are scored, and end, at different steps.
    """
    runs = [_rows(run.points, score, against) for run in curves if run.outcome == "succeeded"]
    lines = [np.transpose(run) / [[run[-1][0]], [1], [1]] for run in runs if run]
    if not lines:
        return []
    shares = np.unique(np.concatenate([line[0] for line in lines]))
    shares = shares[shares >= max(line[0, 0] for line in lines)]
    resampled = [[np.interp(shares, at, x), np.interp(shares, at, y)] for at, x, y in lines]
    return [(x, y) for x, y in np.mean(resampled, axis=0).T.tolist()]


def png(title: str, curves: schemas.Curves, seeds: int, against: Against) -> bytes:
    """Scores that do not compare get axes of their own."""
    # It is slow to import, and most servers never draw.
    from matplotlib.figure import Figure

    with _drawing:
        figure = Figure(figsize=(7, 4.5 * len(curves.panels)), dpi=120)
        column = figure.subplots(len(curves.panels), squeeze=False, gridspec_kw={"hspace": 0.45})
        for axes, panel in zip(column[:, 0], curves.panels, strict=True):
            heading = title
            if basis := panel.scored_with:
                heading += f"\nreference: {basis.reference} ({basis.reference_sha256[:8]})"
                heading += f"\nextractor: {basis.extractor}, {basis.samples:,} samples"
            _draw(axes, panel, seeds)
            axes.set_title(heading).set_parse_math(False)
            axes.set_xlabel("steps" if against == "steps" else "training time (s)")
            axes.set_ylabel(curves.score)
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", bbox_inches="tight")
    return buffer.getvalue()


def _draw(axes: "Axes", panel: schemas.Panel, seeds: int) -> None:
    from matplotlib.ticker import LogFormatter

    handles, labels = [], []
    heights: list[float] = []
    for index, cell in enumerate(panel.cells):
        colour, dashes = f"C{index % _COLOURS}", _DASHES[index // _COLOURS]
        for run in cell.runs:
            x, y = zip(*run.points, strict=True)
            heights += y
            axes.plot(x, y, color=colour, ls=dashes, lw=0.8, alpha=0.45, marker=".", ms=3)
            if run.outcome == "failed":
                axes.plot(x[-1], y[-1], color=colour, marker="x", ms=9, mew=2, zorder=3)
        x, y = tuple(point[0] for point in cell.mean), tuple(point[1] for point in cell.mean)
        last = slice(-1, None)
        handles += axes.plot(x, y, color=colour, ls=dashes, lw=2, marker="o", markevery=last)
        done = sum(run.outcome == "succeeded" for run in cell.runs)
        note = "" if done == seeds else f" (mean of {done} of {seeds})"
        labels.append(textwrap.fill(cell.name, 60, max_lines=4) + note)
    if 0 < 20 * min(heights) < max(heights):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.4)))
    axes.set_xlim(left=0)
    axes.grid(alpha=0.25)
    legend = axes.legend(
        handles, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
