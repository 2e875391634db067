"""Where the events of a run with no server go."""

import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from cdlgan.formats import events, tfevents
from cdlgan.formats.checkpoint import checkpoints_to_drop


@dataclass
class Log:
    """Keeps a run's events, and shows them unless `quiet`."""

    quiet: bool
    keep_checkpoints: int = 0
    metrics: list[dict[str, float]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    checkpoints: dict[int, Path] = field(default_factory=dict)
    best_step: int | None = None

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.Started():
                self._show(f"Training on {event.device} in {event.precision}\n")
            case events.Warned():
                self.warnings.append(event.message)
                self._show(f"Warning: {event.message}\n")
            case events.Progress(eta_seconds=float(left)):
                end = "\n" if event.step == event.total else ""
                self._show(f"step {event.step:,} of {event.total:,}, {left:,.0f} s left{end}")
            case events.Working():
                self._show(f"{event.activity}: {event.done:,} of {event.total:,}")
            case events.Metrics():
                self.metrics.append({"step": event.step, **event.values})
            case events.Scored():
                self.metrics.append({"step": event.step, **event.report.scores})
                scores = ", ".join(
                    f"{name} {value:.4g}" for name, value in event.report.scores.items()
                )
                self._show(f"step {event.step:,}: {scores}\n")
            case events.FileWritten(role="checkpoint"):
                self.checkpoints[event.step] = event.path
                self.best_step = event.step if event.best else self.best_step
                for step in checkpoints_to_drop(
                    self.checkpoints, self.keep_checkpoints, self.best_step
                ):
                    self.checkpoints.pop(step).unlink()

    def _show(self, text: str) -> None:
        if not self.quiet:
            print(f"\r{'':50}\r{text}", end="", file=sys.stderr, flush=True)


class TensorBoardLog:
    """Each record is in the file as soon as its event has come."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        # TensorBoard reads a folder's files in the order of their names.
        self._path = folder / f"events.out.tfevents.{time.time_ns()}"
        self._head = tfevents.first_record(time.time())

    def __call__(self, event: events.Event) -> None:
        now = time.time()
        match event:
            case events.Metrics():
                record = tfevents.scalars_record(now, event.step, event.values)
            case events.Scored():
                record = tfevents.scalars_record(now, event.step, event.report.scores)
            case events.FileWritten(role="grid"):
                record = tfevents.picture_record(now, event.step, "grid", event.path.read_bytes())
            case _:
                return
        with self._path.open("ab") as file:
            file.write(record if file.tell() else self._head + record)
