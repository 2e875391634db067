"""The training loop."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from cdlgan.data.stacked import stored_behind
from cdlgan.device import describe, pick_device, pick_precision, tensor_float_32
from cdlgan.errors import DeviceError, DivergedError, ScoreError
from cdlgan.formats import events
from cdlgan.formats.checkpoint import MODEL_FILE, Header, History
from cdlgan.formats.dataset import Images
from cdlgan.formats.files import write_whole
from cdlgan.formats.pictures import grid_png
from cdlgan.methods import LossTerm
from cdlgan.model import Model
from cdlgan.progress import Pace, Stopped
from cdlgan.ranks import Ranks
from cdlgan.scores.scorer import Scorer, training_scorer
from cdlgan.specs.fit import check_training
from cdlgan.specs.train import TrainSpec
from cdlgan.tensors import save_tensors, snapshot, tensors_sha256
from cdlgan.training import collapse
from cdlgan.training.gan import Gan
from cdlgan.training.outbox import Outbox
from cdlgan.training.replay import ReplayError, Updates, verified_replay
from cdlgan.training.resume import restore, take_weights

# Steps run in bursts of about this long. Only between them does the host wait for the device, and
# do ranks agree on whether to stop.
BURST_SECONDS = 0.2
# A score that has killed its process this often, as by taking all memory, is given up.
_MAX_SCORE_TRIES = 2


class Trainer:
    """Writes checkpoints, grids and the model into `folder`, and tells `on_event` of each.

    It uses the default process group if there is one. Then only the first rank writes or reports.
    """

    def __init__(
        self,
        spec: TrainSpec,
        dataset: Images,
        folder: Path,
        *,
        reference: Images | None = None,
        resume: Path | None = None,
        fine_tune: Path | None = None,
        cache: Path | None = None,
        on_event: events.EventSink = events.ignore,
        should_stop: Callable[[], bool] = lambda: False,
        device: str | None = None,
        extra_terms: Sequence[LossTerm] = (),
    ) -> None:
        check_training(spec, stored_behind(dataset).info)
        self.spec, self.dataset, self.folder = spec, dataset, folder
        self.reference, self.cache, self.should_stop = reference or dataset, cache, should_stop
        self.ranks = Ranks(pick_device(device or spec.resources.device))
        if self.ranks.count != spec.resources.ranks:
            raise DeviceError(
                f"The spec's resources ask for {spec.resources.ranks} ranks, and "
                f"{self.ranks.count} are running. "
                "Submit it to the service, or start that many with torchrun."
            )
        self.precision = pick_precision(spec.precision, self.ranks.device)
        self.gan = Gan(
            spec,
            dataset,
            self.ranks,
            bfloat16=self.precision == "bfloat16",
            extra_terms=extra_terms,
        )
        # A user's term may keep state in Python, which a replay would skip.
        self.replayable = (
            self.ranks.device.type == "cuda" and self.ranks.count == 1 and not extra_terms
        )
        self.outbox = Outbox(on_event if self.ranks.is_first else events.ignore)
        self.step, self.history = 0, History()
        if resume:
            header = restore(self.gan, resume, dataset.info.sha256, self.reference.info.sha256)
            self.step, self.history = header.step, header.history
        elif fine_tune:
            take_weights(self.gan, fine_tune)
        self._model = Model(self._header(resumable=False), self.ranks.device)
        self._model_step: int | None = None
        self._least_spread = collapse.least_spread(dataset)

    def run(self) -> events.TrainResult:
        device = describe(self.ranks.device)
        with self.outbox, tensor_float_32(self.spec.precision != "float32"):
            self.outbox.emit(
                events.Started(
                    step=self.step, device=device, precision=self.precision, ranks=self.ranks.count
                )
            )
            try:
                self._train()
            except Stopped:
                self._write_checkpoint()
                weights_sha256 = None
            else:
                weights_sha256 = self._write_model()
        history = self.history
        report = history.score_report if history.scored_step == self.step else None
        return events.TrainResult(
            step=self.step,
            finished=weights_sha256 is not None,
            device=device,
            scores=report.scores if report else {},
            score_report=report,
            best_step=history.best_step,
            weights_sha256=weights_sha256,
            train_seconds=history.train_seconds,
            warmup_seconds=history.warmup_seconds,
        )

    def _train(self) -> None:
        spec = self.spec
        scorer = training_scorer(
            spec,
            self.gan.shape,
            self.reference,
            self.ranks,
            self.cache,
            self.outbox.emit,
            self.should_stop,
        )
        intervals = [spec.checkpoint_every, spec.grid_every]
        if scorer and spec.evaluation and spec.evaluation.every:
            intervals.append(spec.evaluation.every)
        replay = self._record_replay()
        pace = Pace(self.step, spec.steps, spec.batch_size * spec.d_steps, self.outbox.emit)
        burst, checkpointed = 1, time.monotonic()
        if self.step:
            # The run may have stopped before this step's score.
            self._publish(scorer, checkpoint=self.step == spec.steps)
        while self.step < spec.steps:
            count = min(burst, spec.steps - self.step, *(n - self.step % n for n in intervals))
            seconds = self._take_steps(count, replay)
            pace.report(self.step)
            stop, stale, burst = self.ranks.largest(
                self.should_stop(),
                time.monotonic() - checkpointed >= spec.checkpoint_seconds,
                max(1, int(BURST_SECONDS * count / seconds)),
            )
            if stop:
                raise Stopped
            if self._publish(scorer, checkpoint=bool(stale) or self._is_due(spec.checkpoint_every)):
                checkpointed = time.monotonic()

    def _record_replay(self) -> Updates | None:
        if not self.replayable or self.step == self.spec.steps:
            return None
        started = time.perf_counter()
        try:
            return verified_replay(self.gan, self.step)
        except ReplayError as error:
            self.outbox.emit(
                events.Warned(message=f"Training without a CUDA graph, since {error}.")
            )
            return None
        finally:
            self.history.warmup_seconds += time.perf_counter() - started

    def _take_steps(self, count: int, replay: Updates | None) -> float:
        started, rows = time.perf_counter(), []
        for step in range(self.step, self.step + count):
            losses = self.gan.step(step, replay)
            rows.append((list(losses), torch.stack(list(losses.values()))))
        # A term may sit out any step, on any rank, so each row has names of its own.
        numbers = iter(torch.cat([values for _, values in rows]).tolist())
        tables = self.ranks.gather([{name: next(numbers) for name in names} for names, _ in rows])
        seconds = time.perf_counter() - started
        self.history.train_seconds += seconds
        for of_ranks in zip(*tables, strict=True):
            self.step += 1
            values = {
                name: sum(row.get(name, 0) for row in of_ranks) / len(of_ranks)
                for name in dict.fromkeys(chain(*of_ranks))
            }
            for name, value in values.items():
                if not math.isfinite(value):
                    raise DivergedError(self.step, f"{name} became {value}")
            if self._is_due(self.spec.metrics_every):
                self.outbox.emit(events.Metrics(step=self.step, values=values))
        return seconds

    def _is_due(self, every: int | None) -> bool:
        return self.step == self.spec.steps or bool(every and self.step % every == 0)

    def _publish(self, scorer: Scorer | None, *, checkpoint: bool) -> bool:
        """Writes what is due at this step, and says whether that included a checkpoint."""
        # The first step's grid is early proof that the job runs.
        if self.ranks.is_first and (self.step == 1 or self._is_due(self.spec.grid_every)):
            self._write_grid()
        evaluation = self.spec.evaluation
        if scorer and evaluation and self._is_due(evaluation.every):
            checkpoint |= self.history.scored_step != self.step
            self._score(scorer)
        if checkpoint:
            self._write_checkpoint()
        return checkpoint

    def _write_grid(self) -> None:
        samples, path = self.model().preview(), self.folder / f"grid-{self.step:08d}.png"
        event = events.FileWritten(role="grid", step=self.step, path=path)
        self.outbox.write(event, lambda path: write_whole(path, grid_png(samples)))
        if (collapse.spread(samples) >= self._least_spread).all():
            self.history.varied_step = self.step
        elif self.step == self.spec.steps:
            message = collapse.warning(self.step, self.history.varied_step)
            self.outbox.emit(events.Warned(message=message))

    def _score(self, scorer: Scorer) -> None:
        history = self.history
        if history.scored_step != self.step or history.score_report is None:
            try:
                report = self._score_once_saved(scorer)
            except ScoreError as error:
                self.outbox.emit(events.Warned(message=f"No score at step {self.step}. {error}"))
                return
            finally:
                history.score_tries = 0
            if history.score_report and not report.compares_with(history.score_report):
                history.best_score = None
                message = f"Scores from step {self.step} on cannot be compared with earlier ones."
                self.outbox.emit(events.Warned(message=message))
            history.scored_step, history.score_report = self.step, report
            if history.best_score is None or scorer.badness(report) < history.best_score:
                history.best_step, history.best_score = self.step, scorer.badness(report)
        self.outbox.emit(
            events.Scored(
                step=self.step, report=history.score_report, train_seconds=history.train_seconds
            )
        )

    def _score_once_saved(self, scorer: Scorer) -> events.ScoreReport:
        """So that whatever happens in scoring, no training is lost."""
        if self.history.score_tries >= _MAX_SCORE_TRIES:
            raise ScoreError("Scoring it killed the process twice. Try fewer evaluation.samples.")
        self.history.score_tries += 1
        self._write_checkpoint()
        self.outbox.flush()
        return scorer.score(self.model(), self.spec.seed)

    def model(self) -> Model:
        """The model that the current weights give."""
        self._model.header = self._header(resumable=False)
        if self._model_step != self.step:
            self._model.generator.load_state_dict(self.gan.sampled.state_dict())
            self._model.calibrate()
            self._model_step = self.step
        return self._model

    def _header(self, *, resumable: bool) -> Header:
        return Header(
            step=self.step,
            spec=self.gan.spec,
            shape=self.gan.shape,
            dataset_sha256=self.dataset.info.sha256,
            extra_terms=self.gan.extra_terms,
            history=self.history.model_copy(),
            resumable=resumable,
        )

    def _write_checkpoint(self) -> None:
        if self.ranks.is_first and self.step:
            path = self.folder / f"checkpoint-{self.step:08d}.safetensors"
            best = self.history.best_step == self.step
            event = events.FileWritten(role="checkpoint", step=self.step, path=path, best=best)
            self.outbox.write(
                event, partial(_save_if_finite, snapshot(self.gan), self._header(resumable=True))
            )

    def _write_model(self) -> str:
        model = self.model()
        tensors = snapshot(model.generator)
        if self.ranks.is_first:
            event = events.FileWritten(role="model", step=self.step, path=self.folder / MODEL_FILE)
            self.outbox.write(event, partial(_save_if_finite, tensors, model.header))
        return tensors_sha256(tensors)


def _save_if_finite(tensors: dict[str, torch.Tensor], header: Header, path: Path) -> None:
    for name, tensor in tensors.items():
        # NumPy's check starts no threads to compete with the training step's.
        if not np.isfinite(tensor.numpy()).all():
            raise DivergedError(header.step, f"{name} is not finite")
    save_tensors(path, tensors, header)
