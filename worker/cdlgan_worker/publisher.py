"""Takes what the ranks say and make to the store, on threads that the ranks never wait for."""

import threading
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from cdlgan.formats.events import Event, FileWritten, Metrics, Scored, Started, Warned
from cdlgan.formats.files import file_sha256
from cdlgan_store.db.tables import Artifact
from cdlgan_store.jobs import reports
from cdlgan_store.scheduling.fleet import Fenced
from cdlgan_store.storage import garbage
from cdlgan_worker.link import Link

MAX_LOG_LINES = 10_000
# Progress comes once a second, and takes along the metrics and lines that came before it.
_LONGEST_WAIT_SECONDS = 1.5
_SHORTEST_WAIT_SECONDS = 0.2


class Publisher:
    def __init__(self, link: Link, keep_checkpoints: int, on_change: Callable[[], None]) -> None:
        self._link, self._keep_checkpoints, self._on_change = link, keep_checkpoints, on_change
        self._changed = threading.Condition()
        self._events: list[Event] = []
        self._lines: list[str] = []
        self._files: list[tuple[FileWritten, int]] = []
        self._uploading = False
        self._line_count = 0
        self._uploads_by_name: Counter[str] = Counter()
        self._flushing = threading.Lock()
        self._has_news = threading.Event()
        self.has_started = False
        self.error: Exception | None = None
        for loop in (self._report_forever, self._upload_forever):
            threading.Thread(target=self._guarded, args=(loop,), daemon=True).start()

    def event(self, event: Event) -> None:
        self.has_started |= isinstance(event, Started)
        if line := _log_line(event):
            self.log(line)
        with self._changed:
            self._events.append(event)
            if isinstance(event, FileWritten) and not self._link.cut.is_set():
                self._drop_rewritten(event)
                self._files.append((event, event.path.stat().st_size))
                self._drop_superseded()
                self._changed.notify()
        if not isinstance(event, Metrics | FileWritten):
            self._has_news.set()

    def log(self, line: str) -> None:
        with self._changed:
            self._line_count += 1
            if self._line_count <= MAX_LOG_LINES:
                self._lines.append(line)
            elif self._line_count == MAX_LOG_LINES + 1:
                self._lines.append(f"The log of this attempt stops at {MAX_LOG_LINES:,} lines.")

    def flush(self) -> None:
        """Stores the events and log lines so far."""
        with self._flushing:
            with self._changed:
                events, self._events, lines, self._lines = self._events, [], self._lines, []
            if events or lines:
                lease = self._link.lease
                self._link.write(
                    lambda session, job: reports.record(session, job, lease, events, lines)
                )

    @property
    def has_files(self) -> bool:
        with self._changed:
            return self._uploading or bool(self._files)

    def _drop_rewritten(self, newer: FileWritten) -> None:
        """A checkpoint is written before its score and after it, and must count as one."""
        for file in [file for file in self._files if _name(file[0]) == _name(newer)]:
            self._files.remove(file)
            file[0].path.unlink()

    def _drop_superseded(self) -> None:
        """Bounds the spool when storage is slow or away, oldest first, without holding up ranks."""
        checkpoints = [file for file in self._files if file[0].role == "checkpoint"]
        grids = [file for file in self._files if file[0].role == "grid"]
        best = [file for file in checkpoints if file[0].best][-1:]
        pruned_anyway = checkpoints[: -self._keep_checkpoints]
        excess = sum(size for _, size in self._files) - self._link.store.settings.spool_bytes
        for file in (*checkpoints[:-1], *grids[:-1]):
            if file not in best and (excess > 0 or file in pruned_anyway):
                self._files.remove(file)
                file[0].path.unlink()
                excess -= file[1]

    def _guarded(self, loop: Callable[[], None]) -> None:
        try:
            loop()
        except Exception as error:
            self.error = error
            self._on_change()

    def _report_forever(self) -> None:
        while not self._link.cut.wait(_SHORTEST_WAIT_SECONDS):
            self._has_news.wait(_LONGEST_WAIT_SECONDS)
            self._has_news.clear()
            self.flush()

    def _upload_forever(self) -> None:
        while not self._link.cut.is_set():
            with self._changed:
                if not self._changed.wait_for(lambda: self._files, timeout=5):
                    continue
                # A checkpoint saves work that would be lost with this machine, so it goes first.
                first = min(self._files, key=lambda file: file[0].role != "checkpoint")
                self._files.remove(first)
                self._uploading = True
            self._publish(*first)
            self._uploading = False
            self._on_change()

    def _publish(self, file: FileWritten, size: int) -> None:
        link, lease, objects = self._link, self._link.lease, self._link.store.objects
        name = _name(file)
        # Fencing does not reach storage, so no key is ever written with two contents.
        repeat = self._uploads_by_name[name]
        self._uploads_by_name[name] += 1
        folder = f"{lease.attempt}.{repeat}" if repeat else lease.attempt
        key = f"{garbage.job_prefix(lease.job_id)}{folder}/{name}"
        columns = {
            **file.model_dump(include={"role", "step", "best"}),
            "job_id": lease.job_id,
            "name": name,
            "key": key,
            "size": size,
            "sha256": file_sha256(file.path),
        }
        link.retry(lambda: objects.put_file(key, file.path))
        try:
            # A resumed run does not repeat the metrics that came before its checkpoint.
            self.flush()
            link.write(lambda session, job: reports.add_artifact(session, job, Artifact(**columns)))
        except Fenced:
            garbage.discard_unregistered(link.store, key)
            raise
        file.path.unlink(missing_ok=True)


def upload_folder(link: Link, folder: Path, prefix: str) -> dict[str, dict[str, int | str]]:
    """The size and SHA-256 of each file, once all are in storage."""
    files: dict[str, dict[str, int | str]] = {}
    for path in sorted(folder.iterdir()):
        files[path.name] = {"size": path.stat().st_size, "sha256": file_sha256(path)}
        link.retry(partial(link.store.objects.put_file, prefix + path.name, path))
    return files


def _name(file: FileWritten) -> str:
    """Without the serial number that it has in the spool."""
    return file.path.name.partition(".")[2]


def _log_line(event: Event) -> str | None:
    match event:
        case Started():
            return (
                f"Training from step {event.step} on {event.device}, "
                f"in {event.precision}, with {event.ranks} rank(s)."
            )
        case Warned():
            return f"Warning: {event.message}"
        case Scored():
            scores = ", ".join(f"{name} {value:.4g}" for name, value in event.report.scores.items())
            return f"Step {event.step}: {scores}."
        case FileWritten(role="checkpoint"):
            return f"Step {event.step}: checkpoint."
    return None
