"""What `cdlgan.train` returns, and how a notebook shows it."""

import base64
import io
from collections.abc import Iterable
from dataclasses import dataclass, field
from html import escape
from pathlib import Path

from cdlgan.formats import events
from cdlgan.formats.checkpoint import checkpoint_file
from cdlgan.inference.model import Model
from cdlgan.specs import TrainSpec


@dataclass(frozen=True)
class Run:
    model: Model
    """The last one, unless an earlier step scored clearly better."""
    latest: Model
    spec: TrainSpec
    """With the true `steps`, so that it repeats the run."""
    result: events.TrainResult
    metrics: list[dict[str, float]] = field(repr=False)
    """Losses and scores, each row with its `step`."""
    warnings: list[str]
    folder: Path
    """Holds the checkpoints, the grids and the model."""

    @property
    def checkpoint(self) -> Path:
        """The last one, to give as `resume`."""
        return self.folder / checkpoint_file(self.result.step)

    def _repr_html_(self) -> str:
        """The grid and the scores are both those of `model`."""
        header, result = self.model.header, self.result
        history, step = header.history, header.step
        self.model.grid().save(png := io.BytesIO(), "PNG")
        source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
        state = "Finished" if result.finished else "Stopped"
        parts = [
            f"<p>{state} at step {result.step:,}, in <code>{escape(str(self.folder))}</code>. "
            f"This is the model of step {step:,}.</p>",
            f'<img alt="Samples" src="{source}">',
        ]
        if history.scored_step == step and (report := history.score_report):
            parts.append(_table(("Score", "Value"), report.scores.items()))
            if report.classes:
                heads = ("Class, worst first", "Samples", "Pictures", "Distance", "Coverage")
                parts.append(_table(heads, (row.model_dump().values() for row in report.classes)))
        if copies := history.copies_at(step):
            parts.append(f"<p>Copies of training pictures: {copies.share:.1%}.</p>")
        parts += (f"<p>Warning: {escape(warning)}</p>" for warning in self.warnings)
        # These classes keep MathJax from reading a name's dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _table(heads: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    def text(value: object) -> str:
        if value is None:
            return "too few"
        return f"{value:.4g}" if isinstance(value, float) else escape(str(value))

    def line(tag: str, cells: Iterable[object]) -> str:
        return f"<tr>{''.join(f'<{tag}>{text(cell)}</{tag}>' for cell in cells)}</tr>"

    return f"<table>{line('th', heads)}{''.join(line('td', row) for row in rows)}</table>"
