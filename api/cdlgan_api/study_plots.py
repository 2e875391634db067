"""A study's scores as curves: a thin line for each run, and a thick one for a cell's mean."""

import io
import textwrap
import threading
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from cdlgan_store.jobs.metrics import Points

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


def mean_curve(curves: Sequence[Curve], score: str, against: Against) -> list[tuple[float, ...]]:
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
    return list(map(tuple, np.mean(resampled, axis=0).T.tolist()))


def png(title: str, cells: Mapping[str, Sequence[Curve]], score: str, against: Against) -> bytes:
    # It is slow to import, and most servers never draw.
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogFormatter

    with _drawing:
        figure = Figure(figsize=(7, 4.5), dpi=120)
        axes = figure.subplots()
        handles, labels = [], []
        heights: list[float] = []
        for index, (name, curves) in enumerate(cells.items()):
            colour, dashes = f"C{index % _COLOURS}", _DASHES[index // _COLOURS]
            for outcome, points in curves:
                if rows := _rows(points, score, against):
                    _, x, y = zip(*rows, strict=True)
                    heights += y
                    axes.plot(x, y, color=colour, ls=dashes, lw=0.8, alpha=0.45, marker=".", ms=3)
                    if outcome == "failed":
                        axes.plot(x[-1], y[-1], color=colour, marker="x", ms=9, mew=2, zorder=3)
            mean = mean_curve(curves, score, against)
            x, y = tuple(point[0] for point in mean), tuple(point[1] for point in mean)
            last = slice(-1, None)
            handles += axes.plot(x, y, color=colour, ls=dashes, lw=2, marker="o", markevery=last)
            done = sum(curve.outcome == "succeeded" for curve in curves)
            note = "" if done == len(curves) else f" ({done} of {len(curves)} succeeded)"
            labels.append(textwrap.fill(name, 60, max_lines=4) + note)
        if 0 < 20 * min(heights) < max(heights):
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.4)))
        axes.set_xlim(left=0)
        axes.set_xlabel("steps" if against == "steps" else "training time (s)")
        axes.set_ylabel(score)
        axes.grid(alpha=0.25)
        legend = axes.legend(
            handles, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9
        )
        for text in (axes.set_title(title), *legend.get_texts()):
            text.set_parse_math(False)
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", bbox_inches="tight")
    return buffer.getvalue()
