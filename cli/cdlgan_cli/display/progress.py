"""A progress bar on a terminal. In a log, the same bar as a line every few seconds."""

import time
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.filesize import decimal
from rich.live import Live
from rich.text import Text

from cdlgan_api.schemas import Job, Study
from cdlgan_cli.display.output import plain, say
from cdlgan_cli.display.summaries import steps_of, warnings_of

_LOG_SECONDS = 10
_BAR_CELLS = 20
_INSTANT_BYTES = 2**20
_VERBS = {
    "train": "training",
    "import": "importing",
    "sample": "sampling",
    "evaluate": "scoring",
    "export": "exporting",
    "project": "projecting",
    "keep": "checking",
}


class ProgressBar:
    """`warnings` holds those that have been told, which are not told again."""

    def __init__(self, warnings: set[str] | None = None) -> None:
        console = Console(stderr=True, markup=False)
        live = Live(console=console, auto_refresh=False, redirect_stdout=False)
        self._live = live if console.is_interactive else None
        self._label = self._text = self._shown = ""
        self._shown_at = float("-inf")
        self._warnings = set() if warnings is None else warnings

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._show()
        if self._live:
            self._live.stop()

    def follow(self, job: Job) -> None:
        for warning in warnings_of(job):
            if warning not in self._warnings:
                self._warnings.add(warning)
                say(f"warning: {warning}")
        progress, label = job.progress, _VERBS.get(job.kind, job.kind)
        if job.status == "queued":
            return self._update(job.waiting or "Waiting for its turn.", "")
        if activity := progress.activity:
            # Work of unknown length reports as many in all as it has done.
            is_counted = activity.total > max(1, activity.done)
            share = _bar(activity.done, activity.total) if is_counted else ""
            return self._update(f"{label}:", f"{activity.activity} {share}")
        if not progress.total:
            return self._update(label, "")
        details = [f"{_bar(progress.step, progress.total)} {steps_of(job)}"]
        if progress.images_per_second:
            details.append(f"{progress.images_per_second:,.0f} images/s")
        if progress.eta_seconds:
            details.append(f"{timedelta(seconds=round(progress.eta_seconds))} left")
        return self._update(label, "  ".join(details))

    def follow_study(self, study: Study) -> None:
        shares = [
            (run.step / run.steps if run.steps else 0) if run.outcome == "unfinished" else 1
            for run in study.jobs
        ]
        self._update("study", f"{_bar(sum(shares), len(shares))} {plain(study.runs)}")

    def transfer(self, done: int, total: int) -> None:
        if total > _INSTANT_BYTES:
            self._update("transferring", f"{_bar(done, total)} {decimal(done)}/{decimal(total)}")

    def _update(self, label: str, details: str) -> None:
        is_due = time.monotonic() - self._shown_at > (0.1 if self._live else _LOG_SECONDS)
        is_new, self._label = label != self._label, label
        self._text = plain(f"{label} {details}".strip())
        if is_new or is_due:
            self._show()

    def _show(self) -> None:
        if self._text == self._shown:
            return
        self._shown, self._shown_at = self._text, time.monotonic()
        if self._live:
            # Not sooner, or a bar with nothing to show would leave an empty line.
            self._live.start()
            self._live.update(Text(self._text), refresh=True)
        else:
            say(self._text)


def _bar(done: float, total: int) -> str:
    share = min(done / max(total, 1), 1)
    return f"[{'#' * int(share * _BAR_CELLS):.<{_BAR_CELLS}}] {int(100 * share):3}%"
