"""Whether a run's models repeat its training pictures."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from cdlgan.errors import ScoreError
from cdlgan.formats.checkpoint import History
from cdlgan.formats.dataset import Images
from cdlgan.formats.events import CopyReport, FileWritten, Warned
from cdlgan.inference.model import Model
from cdlgan.ranks import Ranks
from cdlgan.runtime.progress import reported_while_busy
from cdlgan.scores.copies import CopyDetector
from cdlgan.scores.copy_share import CHECKING, NEAREST_FILE, copy_share, write_nearest
from cdlgan.scores.features import failing_together, model_source
from cdlgan.specs import TrainSpec
from cdlgan.training.background_writer import BackgroundWriter

# A sample for every so many images trained on keeps the check a small share of any run.
_IMAGES_A_SAMPLE, _FEWEST_SAMPLES, _MOST_SAMPLES = 32, 64, 1024
_MOST_TIME_SHARE = 0.25


class CopyCheck:
    """The first rank does the work, and all learn what it found. A failure is only a warning."""

    def __init__(
        self,
        spec: TrainSpec,
        dataset: Images,
        folder: Path,
        history: History,
        ranks: Ranks,
        writer: BackgroundWriter,
    ) -> None:
        self._spec, self._dataset, self._folder = spec, dataset, folder
        self._history, self._ranks, self._writer = history, ranks, writer
        self._is_on = spec.evaluation is not None and dataset.info.is_pictures
        self._detector: CopyDetector | None = None
        self._sample_seconds = 0.0

    def prepare(self, model: Model, max_seconds: float) -> None:
        """Reads the pictures and times a batch now, so that a timed run knows what to leave."""
        deadline = time.monotonic() + _MOST_TIME_SHARE * max_seconds

        def watch_time(done: int) -> None:
            if time.monotonic() > deadline:
                raise ScoreError("It takes over a quarter of max_seconds. Give more time.")

        if self._is_on:
            with self._guarded():
                if self._ranks.is_first:
                    self._detector = CopyDetector(self._dataset, watch_time)
                    started = time.monotonic()
                    copy_share(self._detector, model_source(model, model.batch_size, 0))
                    self._sample_seconds = (time.monotonic() - started) / model.batch_size

    def seconds(self, step: int) -> float:
        return self._is_on * self._sample_seconds * self._samples(step)

    def is_wanted(self, step: int) -> bool:
        return self._is_on and not self._history.copies_at(step)

    def check(self, model: Model) -> None:
        """`nearest.png` shows the model that users are given, and a worse last one gets its own."""
        history, step, report = self._history, model.header.step, None
        with self._guarded():
            if self._ranks.is_first:
                self._detector = self._detector or CopyDetector(self._dataset)
                source = model_source(model, self._samples(step), self._spec.seed)
                share, pairs = copy_share(self._detector, source)
                pictures = self._dataset.info.images
                report = CopyReport(step=step, share=share, samples=source.count, pictures=pictures)
                name = "nearest-latest.png" if history.preferred(step) else NEAREST_FILE
                event = FileWritten(role="nearest", step=step, path=self._folder / name)
                self._writer.write(event, partial(write_nearest, pairs))
        if report := self._ranks.gather(report)[0]:
            history.copies = [report, *filter(None, [history.copies_at(history.best_step)])]

    def _samples(self, step: int) -> int:
        affordable = step * self._spec.batch_size // _IMAGES_A_SAMPLE
        return min(max(affordable, _FEWEST_SAMPLES), _MOST_SAMPLES)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with failing_together(self._ranks), reported_while_busy(CHECKING, self._writer.emit):
                yield
        except ScoreError as error:
            self._is_on = False
            self._writer.emit(Warned(message=f"This run is not checked for copies. {error}"))
