"""Scoring a model or a dataset against a reference."""

import hashlib
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from cdlgan.data.stacked import stored_behind
from cdlgan.errors import ScoreError
from cdlgan.formats.checkpoint import DataShape
from cdlgan.formats.dataset import DatasetInfo, Images
from cdlgan.formats.events import (
    TOLERATED_COPIES,
    ClassScore,
    EventSink,
    FileWritten,
    ScoreReport,
    Warned,
    Working,
    ignore,
)
from cdlgan.inference.model import Model, load_model
from cdlgan.ranks import Ranks
from cdlgan.runtime.cache import default_cache
from cdlgan.runtime.device import pick_device
from cdlgan.runtime.progress import reported_while_busy
from cdlgan.runtime.seeds import seeded, seeded_initialisation
from cdlgan.scores import cache
from cdlgan.scores.copies import CopyDetector
from cdlgan.scores.copy_share import CHECKING, NEAREST_FILE, copy_share, write_nearest
from cdlgan.scores.extractor import ExtractorContext, Features, LoadedExtractor
from cdlgan.scores.features import (
    Source,
    dataset_source,
    extract_features,
    failing_together,
    model_source,
)
from cdlgan.specs import EXTRACTORS, EvaluateSpec, Scoring, TrainSpec
from cdlgan.specs.checks import check_scoring, too_few_to_score

if TYPE_CHECKING:
    from cdlgan.scores.metrics import Reference

# Part of a cached file's name. Raise it when features or the choice of a subset change.
CACHE_VERSION = 1


class Scorer:
    """Loads the extractor at once, so that a job learns at its start if it cannot be had."""

    def __init__(
        self,
        scoring: Scoring,
        context: ExtractorContext,
        on_event: EventSink,
        should_stop: Callable[[], bool],
    ) -> None:
        self.scoring, self.context = scoring, context
        self._on_event, self._should_stop = on_event, should_stop
        on_event(Working(activity=f"loading {scoring.extractor}", done=0, total=1))
        self.extractor = _load_on_every_rank(context)
        if self.extractor.warning:
            on_event(Warned(message=self.extractor.warning))
        from cdlgan.scores.metrics import METRICS

        self.metrics = [METRICS[name] for name in scoring.feature_metrics]
        most = scoring.reference_samples or scoring.samples
        self._real = dataset_source(context.reference, most, "reference")
        self._reference: Reference | None = None

    def check_subject(self, shape: DataShape | DatasetInfo, count: int) -> None:
        """Refuses what cannot be compared, and warns of what makes a score unusual."""
        real = self.context.reference.info
        _check_alike(shape, real)
        if (
            shape.channels != real.channels
            and EXTRACTORS[self.scoring.extractor_kind].needs_classes
        ):
            raise ScoreError(
                f"The samples have {shape.channels} channels "
                f"and the classifier takes {real.channels}. "
                "Choose another reference or extractor."
            )
        if shape.resolution != real.resolution:
            self._on_event(
                Warned(
                    message=f"The samples are {shape.resolution} px and the reference "
                    f"{real.resolution} px, which by itself worsens a score."
                )
            )
        usual = max(metric.usual_samples for metric in self.metrics)
        if min(count, self._reference_count or count) < usual:
            against = (
                f" against {self._reference_count:,} reference images"
                if self._reference_count
                else ""
            )
            self._on_event(
                Warned(
                    message=f"Scores come from {count:,} samples{against}, "
                    f"fewer than the usual {usual:,}. "
                    "Compare them only with scores from the same counts."
                )
            )

    @property
    def _reference_count(self) -> int:
        return self._real.count if any(metric.needs_reference for metric in self.metrics) else 0

    def score(self, subject: Model | Images, seed: int) -> ScoreReport:
        source = _source(subject, self.scoring.samples, seed)
        reference, fake = self._load_reference(), self._extract(source, "scoring samples")
        scores = self._compute(fake, reference)
        for name, value in scores.items():
            if not math.isfinite(value):
                raise ScoreError(f"{name} came out as {value}. Try another extractor.")
        return ScoreReport(
            scores=scores,
            extractor=self.scoring.extractor,
            extractor_sha256=self.extractor.sha256,
            reference=self.scoring.reference,
            reference_sha256=self.context.reference.info.sha256,
            samples=source.count,
            reference_samples=self._reference_count,
            classes=self._class_scores(source, fake, reference),
        )

    def _class_scores(self, source: Source, fake: Features, real: "Reference") -> list[ClassScore]:
        from cdlgan.scores.classes import class_scores

        rows: list[ClassScore] = []
        with failing_together(self.context.ranks):
            if self.context.ranks.is_first and self._reference_count:
                rows = class_scores(
                    fake.values, source.classes(), real.values, self._real.classes()
                )
        return self.context.ranks.gather(rows)[0]

    def estimate_seconds(self, model: Model) -> tuple[float, float]:
        """What each score should take, from a few samples, and what the first takes on top."""
        from cdlgan.scores.metrics import summarise

        few = self.extractor.batch_size * self.context.ranks.count
        started = time.monotonic()
        pixels = model.batch(0, 0)
        making = (time.monotonic() - started) / len(pixels)
        source = Source(
            few, self.extractor.batch_size, lambda _: pixels[: self.extractor.batch_size]
        )
        with suppress(ScoreError):
            # The first pass also sets up kernels.
            for _ in range(2):
                started = time.monotonic()
                features = self._extract(source, "timing the score")
            reading = (time.monotonic() - started) / len(features.values)
            started = time.monotonic()
            rows = torch.arange(self.scoring.samples) % len(features.values)
            values = torch.randn(len(rows), features.values.shape[1], generator=seeded("timing"))
            self._compute(Features(values, features.logits[rows]), summarise(values))
            each = (making / self.context.ranks.count + reading) * len(rows)
            is_cached = self._reference_path.exists()
            return each + time.monotonic() - started, reading * self._reference_count * (
                not is_cached
            )
        return 0, 0

    def _compute(self, fake: Features, reference: "Reference") -> dict[str, float]:
        scores: dict[str, float] = {}
        with failing_together(self.context.ranks):
            for done, metric in enumerate(self.metrics if self.context.ranks.is_first else ()):
                working = Working(activity="computing scores", done=done, total=len(self.metrics))
                with reported_while_busy(working, self._on_event):
                    scores |= metric.compute(fake, reference, self.scoring.extractor)
        return self.context.ranks.gather(scores)[0]

    @property
    def _reference_path(self) -> Path:
        hashes = f"{self.context.reference.info.sha256}-{self.extractor.sha256}"
        name = f"reference-{CACHE_VERSION}-{hashes}-{self._real.count}-{self.extractor.precision}"
        return self.context.cache / f"{name}.safetensors"

    def badness(self, report: ScoreReport) -> float:
        """The first score, signed so that lower is better."""
        first = next(iter(report.scores.values()))
        return -first if self.metrics[0].higher_is_better else first

    def _extract(self, source: Source, activity: str) -> Features:
        features = extract_features(
            source, self.extractor, self.context.ranks, activity, self._on_event, self._should_stop
        )
        if not features.values.isfinite().all():
            raise ScoreError(
                f"{self.scoring.extractor} gave features that are not finite. Check its weights."
            )
        return features

    def _load_reference(self) -> "Reference":
        from cdlgan.scores.metrics import Reference, summarise

        ranks = self.context.ranks
        if self._reference is None and self._reference_count:
            path = self._reference_path
            kept = cache.read(path) if ranks.is_first else {}
            if ranks.largest(kept is None)[0]:
                values = self._extract(self._real, "reading the reference").values
                with failing_together(ranks):
                    if ranks.is_first:
                        cache.write(path, kept := summarise(values)._asdict())
            if kept:
                self._reference = Reference(**kept)
        # Only the first rank computes scores, and some scores compare with nothing.
        self._reference = self._reference or Reference(*torch.empty(3, 0))
        return self._reference


def _source(subject: Model | Images, count: int, seed: int) -> Source:
    if isinstance(subject, Model):
        return model_source(subject, count, seed)
    return dataset_source(subject, count, "subject", seed)


def _check_alike(shape: DataShape | DatasetInfo, real: DatasetInfo) -> None:
    if (shape.resolution == 1) != (real.resolution == 1):
        raise ScoreError("Numbers cannot be compared with pictures. Choose another reference.")


def _load_on_every_rank(context: ExtractorContext) -> LoadedExtractor:
    load = EXTRACTORS.require(context.name.partition(":")[0]).load
    with failing_together(context.ranks), seeded_initialisation("extractor"):
        extractor: LoadedExtractor = load(context)
    if context.options.model_dump():
        # Options change the features as weights do, so scores compare only if both agree.
        both = f"{extractor.sha256} {context.options.model_dump_json()}"
        extractor = replace(extractor, sha256=hashlib.sha256(both.encode()).hexdigest())
    if len(set(context.ranks.gather(extractor.sha256))) > 1:
        raise ScoreError(
            f"The nodes hold different weights for {context.name}. Give them the same file."
        )
    return extractor


def _context(
    scoring: Scoring, reference: Images, ranks: Ranks, cache: Path | None
) -> ExtractorContext:
    return ExtractorContext(
        scoring.extractor, scoring.options, reference, ranks, (cache or default_cache()) / "scores"
    )


def training_scorer(
    spec: TrainSpec,
    shape: DataShape,
    reference: Images,
    ranks: Ranks,
    cache: Path | None,
    on_event: EventSink,
    should_stop: Callable[[], bool],
) -> Scorer | None:
    """None, with a warning, if the run can only go on without scores."""
    evaluation = spec.evaluation
    if evaluation is None or not evaluation.feature_metrics:
        return None
    name, stored = evaluation.reference or spec.dataset, stored_behind(reference).info
    evaluation = evaluation.model_copy(update={"reference": name})
    check_scoring(evaluation, name, stored, "evaluation.")
    if not (obstacle := too_few_to_score(name, stored)):
        try:
            scorer = Scorer(
                evaluation, _context(evaluation, reference, ranks, cache), on_event, should_stop
            )
            scorer.check_subject(shape, evaluation.samples)
            return scorer
        except ScoreError as error:
            if evaluation.required:
                raise
            obstacle = str(error)
    on_event(Warned(message=f"This run will not be scored. {obstacle}"))
    return None


def evaluate(
    spec: EvaluateSpec,
    subject: Path | Model | Images,
    reference: Images,
    *,
    cache: Path | None = None,
    on_event: EventSink = ignore,
    device: str | None = None,
    folder: Path | None = None,
) -> ScoreReport:
    """`subject` is a model, its file, a checkpoint, or a dataset. `folder` is for `nearest.png`."""
    ranks = Ranks(pick_device(device or spec.resources.device))
    if isinstance(subject, Path):
        subject = load_model(subject, ranks.device.type)
    on_event = on_event if ranks.is_first else ignore
    if spec.feature_metrics:
        report = _by_features(spec, subject, _context(spec, reference, ranks, cache), on_event)
    else:
        report = ScoreReport(
            scores={},
            extractor="pixels",
            extractor_sha256=None,
            reference=spec.reference,
            reference_sha256=reference.info.sha256,
            samples=_source(subject, spec.samples, spec.seed).count,
            reference_samples=reference.info.images,
        )
    if "copies" in spec.metrics:
        share = 0.0
        with failing_together(ranks), reported_while_busy(CHECKING, on_event):
            if ranks.is_first:
                share = _copies(spec, subject, reference, folder, on_event)
        report.scores["copies"] = ranks.gather(share)[0]
    return report


def _copies(
    spec: EvaluateSpec,
    subject: Model | Images,
    reference: Images,
    folder: Path | None,
    on_event: EventSink,
) -> float:
    _check_alike(
        subject.header.shape if isinstance(subject, Model) else subject.info, reference.info
    )
    share, pairs = copy_share(CopyDetector(reference), _source(subject, spec.samples, spec.seed))
    if folder:
        write_nearest(pairs, folder / NEAREST_FILE)
        step = subject.header.step if isinstance(subject, Model) else 0
        on_event(FileWritten(role="nearest", step=step, path=folder / NEAREST_FILE))
    if share > TOLERATED_COPIES:
        on_event(Warned(message=f"{share:.1%} of the samples are copies of reference pictures."))
    return share


def _by_features(
    spec: EvaluateSpec, subject: Model | Images, context: ExtractorContext, on_event: EventSink
) -> ScoreReport:
    name, stored = spec.reference or "the reference", stored_behind(context.reference).info
    check_scoring(spec, name, stored)
    obstacle = too_few_to_score(name, stored)
    shape: DataShape | DatasetInfo
    if isinstance(subject, Model):
        shape, count = subject.header.shape, spec.samples
    else:
        shape, count = subject.info, min(spec.samples, subject.info.images)
        obstacle = obstacle or too_few_to_score(spec.dataset or "the samples", subject.info)
    if obstacle:
        raise ScoreError(obstacle)
    scorer = Scorer(spec, context, on_event, lambda: False)
    scorer.check_subject(shape, count)
    return scorer.score(subject, spec.seed)
