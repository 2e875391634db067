"""The training loop."""

import math
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from cdlgan.data.stacked import stored_behind
from cdlgan.errors import DeviceError, DivergedError, OutOfMemoryError, is_out_of_memory
from cdlgan.formats import events
from cdlgan.formats.checkpoint import MODEL_FILE, Header, History, checkpoint_file
from cdlgan.formats.dataset import Images
from cdlgan.formats.files import write_whole
from cdlgan.inference.model import Model
from cdlgan.methods import LossTerm
from cdlgan.ranks import Ranks
from cdlgan.runtime.device import describe, pick_device, tensor_float_32
from cdlgan.runtime.progress import ProgressReporter, Stopped
from cdlgan.runtime.tensors import save_tensors, snapshot, tensors_sha256
from cdlgan.scores.scorer import training_scorer
from cdlgan.specs import plugins
from cdlgan.specs.checks import check_training
from cdlgan.specs.train import TrainSpec
from cdlgan.training import collapse
from cdlgan.training.background_writer import BackgroundWriter
from cdlgan.training.copy_check import CopyCheck
from cdlgan.training.cuda_graph import ReplayError, Updates, verified_replay
from cdlgan.training.evaluation import Evaluator
from cdlgan.training.fine_tuning import take_weights
from cdlgan.training.fitting import advice
from cdlgan.training.gan import Gan
from cdlgan.training.offline import with_weights_at_hand
from cdlgan.training.resume import precision_of, restore
from cdlgan.training.schedule import Clock, planned

# Steps run in bursts of about this long. Only between them does the host wait for the device, and
# do ranks agree on whether to stop.
BURST_SECONDS = 0.2
# A cautious figure for writing a checkpoint and storing it.
_BYTES_PER_SECOND = 100e6


class Trainer:
    """Writes checkpoints, grids and the model into `folder`, and tells `on_event` of each.

    It uses the default process group if there is one. Then only the first rank writes or reports.
    `started` is when this attempt's running time began, by `time.monotonic`.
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
        started: float | None = None,
    ) -> None:
        started = started or time.monotonic()
        check_training(spec, stored_behind(dataset).info)
        self.dataset, self.folder = dataset, folder
        self.reference, self.cache, self.should_stop = reference or dataset, cache, should_stop
        self.ranks = Ranks(pick_device(device or spec.resources.device))
        if self.ranks.count != spec.resources.ranks:
            raise DeviceError(
                f"The spec's resources ask for {spec.resources.ranks} ranks, and "
                f"{self.ranks.count} are running. "
                "Submit it to the service, or start that many with torchrun."
            )
        resolution, stored = dataset.info.resolution, stored_behind(self.reference).info
        spec, self._warnings = with_weights_at_hand(
            spec, resolution, stored, self.ranks, resume, fine_tune
        )
        self.precision = precision_of(spec, self.ranks, resume)
        bfloat16 = self.precision == "bfloat16"
        self._advice = partial(advice, spec, dataset, self.ranks, bfloat16, extra_terms)
        with self._naming_a_batch_that_fits():
            self.gan = Gan(spec, dataset, self.ranks, bfloat16=bfloat16, extra_terms=extra_terms)
        # A user's term may keep state in Python, which a replay would skip.
        self.replayable = (
            self.ranks.device.type == "cuda" and self.ranks.count == 1 and not extra_terms
        )
        self.writer = BackgroundWriter(on_event if self.ranks.is_first else events.ignore)
        self.step, self.history = 0, History()
        if resume:
            header = restore(self.gan, resume, dataset.info.sha256, self.reference.info.sha256)
            self.step, self.history = header.step, header.history
        elif fine_tune:
            self.history.inherited = take_weights(self.gan, fine_tune)
        self.history.precision = self.precision
        self._clock = Clock(started, self.history, self.step)
        with self._naming_a_batch_that_fits():
            self._model = Model(self._header(resumable=False), self.ranks.device)
        self._model_step: int | None = None
        state_bytes = sum(tensor.nbytes for tensor in self.gan.state_dict().values())
        # Two checkpoints around the last score, and the model.
        self._saving_seconds, self._grid_seconds = 0.3 + 3 * state_bytes / _BYTES_PER_SECOND, 0.0
        self._least_spread = collapse.least_spread(dataset)
        self._has_collapsed = False
        self._copies = CopyCheck(spec, dataset, folder, self.history, self.ranks, self.writer)

    @property
    def spec(self) -> TrainSpec:
        """As it stands. Under `max_seconds` it changes as the run goes on."""
        return self.gan.spec

    @contextmanager
    def _naming_a_batch_that_fits(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            # These hold the memory that the estimate needs.
            traceback.clear_frames(error.__traceback__)
            vars(self).pop("gan", None)
            raise OutOfMemoryError(self._advice()) from error

    def run(self) -> events.TrainResult:
        device = describe(self.ranks.device)
        with self.writer, tensor_float_32(self.spec.precision != "float32"):
            self.writer.emit(
                events.Started(
                    step=self.step, device=device, precision=self.precision, ranks=self.ranks.count
                )
            )
            for message in self._warnings:
                self.writer.emit(events.Warned(message=message))
            if self._warnings:
                self.writer.emit(events.Settled(spec=self.spec.model_dump(mode="json")))
            try:
                with self._naming_a_batch_that_fits():
                    self._train()
            except Stopped:
                self._write_checkpoint()
                weights_sha256 = None
            else:
                weights_sha256 = self._write_model()
        history = self.history
        report = history.score_report if history.scored_step == self.step else None
        copies = history.copies_at(self.step)
        return events.TrainResult(
            step=self.step,
            finished=weights_sha256 is not None,
            device=device,
            scores=(report.scores if report else {}) | ({"copies": copies.share} if copies else {}),
            score_report=report,
            best_step=history.best_step,
            preferred=history.preferred(self.step),
            copies=copies,
            inherited=history.inherited,
            collapsed=self._has_collapsed,
            weights_sha256=weights_sha256,
            train_seconds=history.train_seconds,
            warmup_seconds=history.warmup_seconds,
        )

    def _train(self) -> None:
        evaluator, replay = self._evaluator(), self._record_replay()
        if self.spec.max_seconds:
            self._copies.prepare(self._model, self.spec.max_seconds)
        evaluation = self.spec.evaluation
        intervals = [self.spec.checkpoint_every, self.spec.grid_every]
        intervals += [evaluation.every] if evaluator and evaluation and evaluation.every else []
        pace = ProgressReporter(
            self.step, self.spec.batch_size * self.spec.d_steps, self.writer.emit
        )
        burst, checkpointed = 1, time.monotonic()
        losses: dict[str, float] = {}
        while True:
            last_step = self._plan(evaluator)
            pace.report(self.step, last_step if losses or self.spec.steps else self.step)
            if losses and self._is_due(self.spec.metrics_every):
                self.writer.emit(events.Metrics(step=self.step, values=losses))
            stop, stale, score, burst = self.ranks.largest(
                bool(losses) and self.should_stop(),
                time.monotonic() - checkpointed >= self.spec.checkpoint_seconds,
                self._should_score(evaluator, last_step),
                burst,
            )
            if stop:
                raise Stopped
            # A run that resumes may have stopped before this step's grid or score.
            if self.step:
                due = self._is_due(self.spec.checkpoint_every if losses else None)
                if self._publish(evaluator if score else None, checkpoint=bool(stale) or due):
                    checkpointed = time.monotonic()
            if self.step == last_step:
                return
            count = min(burst, last_step - self.step, *(n - self.step % n for n in intervals))
            losses, seconds = self._take_steps(count, replay)
            burst = max(1, int(BURST_SECONDS * count / seconds))

    def _evaluator(self) -> Evaluator | None:
        spec, emit = self.spec, self.writer.emit
        scorer = training_scorer(
            spec, self.gan.shape, self.reference, self.ranks, self.cache, emit, self.should_stop
        )
        if not (scorer and spec.evaluation):
            return None
        evaluator = Evaluator(spec.evaluation, scorer, self.history, emit)
        if spec.max_seconds or spec.evaluation.time_share:
            evaluator.estimate(self._model)
        # Earlier attempts do not count, or a run that resumed near its end would lose its score.
        starting = spec.spent_seconds + self._clock.elapsed - self.history.run_seconds
        room = (spec.max_seconds or math.inf) - starting
        if spec.max_seconds and self.ranks.largest(evaluator.seconds > room / 2)[0]:
            cost = f"A score takes about {evaluator.seconds:.0f} s, over half of the time left."
            fate = "Little is left to train" if spec.evaluation.required else "It is left out"
            emit(events.Warned(message=f"{cost} {fate}. Give more time, or fewer samples."))
            return evaluator if spec.evaluation.required else None
        return evaluator

    def _plan(self, evaluator: Evaluator | None) -> int:
        """The step at which the run expects to end. It ends when that is the present one."""
        if self.spec.max_seconds is None:
            return self.spec.steps or self.step
        scoring = self._grid_seconds + self._copies.seconds(self.step)
        scoring += evaluator.seconds if evaluator else 0
        reserve = self._saving_seconds + 1.1 * scoring
        last_step = -self.ranks.largest(-self._clock.last_step(self.spec, self.step, reserve))[0]
        if self.step:
            self.gan.spec, last_step = planned(self.spec, self.step, last_step)
        if self.spec.max_seconds is None:
            self.writer.emit(events.Settled(spec=self.spec.model_dump(mode="json")))
        return last_step

    def _should_score(self, evaluator: Evaluator | None, last_step: int) -> bool:
        if not evaluator or self.step == last_step or self.history.score_tries:
            return bool(evaluator)
        left = (last_step - self.step) * self._clock.step_seconds
        has_room = self.spec.max_seconds is None or left > (
            evaluator.seconds + self._copies.seconds(self.step)
        )
        return has_room and evaluator.is_due(self.step, last_step, self._clock.elapsed + left)

    def _record_replay(self) -> Updates | None:
        if not self.replayable or self.step == self.spec.steps:
            return None
        started = time.perf_counter()
        try:
            return verified_replay(self.gan, self.step)
        except ReplayError as error:
            self.writer.emit(
                events.Warned(message=f"Training without a CUDA graph, since {error}.")
            )
            return None
        finally:
            self.history.warmup_seconds += time.perf_counter() - started

    def _take_steps(self, count: int, replay: Updates | None) -> tuple[dict[str, float], float]:
        """The last step's losses, which are not reported yet, and the time taken."""
        started, rows = time.perf_counter(), []
        for step in range(self.step, self.step + count):
            losses = self.gan.step(step, replay)
            rows.append((list(losses), torch.stack(list(losses.values()))))
        # A term may sit out any step, on any rank, so each row has names of its own.
        numbers = iter(torch.cat([values for _, values in rows]).tolist())
        tables = self.ranks.gather([{name: next(numbers) for name in names} for names, _ in rows])
        seconds = time.perf_counter() - started
        self.history.train_seconds += seconds
        self._clock.record(count, seconds)
        last = self.step + count
        for of_ranks in zip(*tables, strict=True):
            self.step += 1
            values = {
                name: sum(row.get(name, 0) for row in of_ranks) / len(of_ranks)
                for name in dict.fromkeys(chain(*of_ranks))
            }
            for name, value in values.items():
                if not math.isfinite(value):
                    raise DivergedError(self.step, f"{name} became {value}")
            if self.step < last and self._is_due(self.spec.metrics_every):
                self.writer.emit(events.Metrics(step=self.step, values=values))
        return values, seconds

    def _is_due(self, every: int | None) -> bool:
        return self.step == self.spec.steps or bool(every and self.step % every == 0)

    def _publish(self, evaluator: Evaluator | None, *, checkpoint: bool) -> bool:
        """Writes what is due at this step, and says whether that included a checkpoint."""
        # The first step's grid is early proof that the job runs.
        if self.ranks.is_first and (self.step == 1 or self._is_due(self.spec.grid_every)):
            self._write_grid()
        if evaluator:
            checkpoint |= self.history.scored_step != self.step
            evaluator.score(self.model(), self.spec.seed, self._save_now)
        # The best so far may be the model that users are given, and its card reads its header.
        may_be_given = self.step in (self.spec.steps, self.history.best_step)
        if may_be_given and self._copies.is_wanted(self.step):
            checkpoint, started = True, time.monotonic()
            self._copies.check(self.model())
            if evaluator:
                evaluator.charge(time.monotonic() - started)
        if checkpoint:
            self._write_checkpoint()
        return checkpoint

    def _write_grid(self) -> None:
        started = time.monotonic()
        samples, path = self.model().preview(), self.folder / f"grid-{self.step:08d}.png"
        self._grid_seconds = time.monotonic() - started
        event = events.FileWritten(role="grid", step=self.step, path=path)
        self.writer.write(event, lambda path: write_whole(path, self._model.preview_png(samples)))
        if (collapse.spread(samples) >= self._least_spread).all():
            self.history.varied_step = self.step
        elif self.step == self.spec.steps:
            self._has_collapsed = True
            message = collapse.warning(self.step, self.history.varied_step)
            self.writer.emit(events.Warned(message=message))

    def _save_now(self) -> None:
        self._write_checkpoint()
        self.writer.flush()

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
            spec=self.spec,
            shape=self.gan.shape,
            dataset_sha256=self.dataset.info.sha256,
            extra_terms=self.gan.extra_terms,
            plugins=plugins.to_train(self.spec),
            frozen_weights=self.gan.frozen_weights,
            history=self.history.model_copy(update={"run_seconds": self._clock.elapsed}),
            resumable=resumable,
        )

    def _write_checkpoint(self) -> None:
        if self.ranks.is_first and self.step:
            path = self.folder / checkpoint_file(self.step)
            best = self.history.best_step == self.step
            event = events.FileWritten(role="checkpoint", step=self.step, path=path, best=best)
            self.writer.write(
                event, partial(_save_if_finite, snapshot(self.gan), self._header(resumable=True))
            )

    def _write_model(self) -> str:
        if better := self.history.preferred(self.step):
            self.writer.emit(events.Warned(message=events.preferred_note(better.step)))
        for copies in (better.copies if better else None, self.history.copies_at(self.step)):
            if copies and copies.warning:
                mend = "See nearest.png. Train on more pictures, or for fewer steps."
                self.writer.emit(events.Warned(message=f"{copies.warning} {mend}"))
        model = self.model()
        tensors = snapshot(model.generator)
        if self.ranks.is_first:
            event = events.FileWritten(role="model", step=self.step, path=self.folder / MODEL_FILE)
            self.writer.write(event, partial(_save_if_finite, tensors, model.header))
        return tensors_sha256(tensors)


def _save_if_finite(tensors: dict[str, torch.Tensor], header: Header, path: Path) -> None:
    for name, tensor in tensors.items():
        # NumPy's check starts no threads to compete with the training step's.
        if not np.isfinite(tensor.numpy()).all():
            raise DivergedError(header.step, f"{name} is not finite")
    save_tensors(path, tensors, header)
