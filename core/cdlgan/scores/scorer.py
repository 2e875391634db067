"""Scoring a model or a dataset against a reference."""

import math
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from cdlgan.cache import default_cache
from cdlgan.data.stacked import stored_behind
from cdlgan.device import pick_device
from cdlgan.errors import ScoreError
from cdlgan.formats.checkpoint import DataShape
from cdlgan.formats.dataset import DatasetInfo, Images
from cdlgan.formats.events import EventSink, ScoreReport, Warned, Working, ignore
from cdlgan.model import Model, load_model
from cdlgan.progress import reported_while_busy
from cdlgan.ranks import Ranks
from cdlgan.scores import cache
from cdlgan.scores.extractor import Extractor, Features, Setting
from cdlgan.scores.features import (
    Source,
    dataset_source,
    extract_features,
    failing_together,
    model_source,
)
from cdlgan.seeds import seeded_initialisation
from cdlgan.specs import EvaluateSpec, Scoring, TrainSpec
from cdlgan.specs.fit import check_scoring, too_few_to_score

if TYPE_CHECKING:
    from cdlgan.scores.metrics import Reference

EXTRACTORS = {
    "inception": "cdlgan.scores.inception:load",
    "timm": "cdlgan.scores.timm_model:load",
    "classifier": "cdlgan.scores.classifier:load",
    "identity": "cdlgan.scores.extractor:identity",
}
# Part of a cached file's name. Raise it when features or the choice of a subset change.
CACHE_VERSION = 1


class Scorer:
    """Loads the extractor at once, so that a job learns at its start if it cannot be had."""

    def __init__(
        self,
        scoring: Scoring,
        setting: Setting,
        on_event: EventSink,
        should_stop: Callable[[], bool],
    ) -> None:
        self.scoring, self.setting = scoring, setting
        self._on_event, self._should_stop = on_event, should_stop
        on_event(Working(activity=f"loading {scoring.extractor}", done=0, total=1))
        self.extractor = _load_on_every_rank(setting)
        if self.extractor.warning:
            on_event(Warned(message=self.extractor.warning))
        from cdlgan.scores.metrics import METRICS

        self.metrics = [METRICS[name] for name in dict.fromkeys(scoring.metrics)]
        most = scoring.reference_samples or scoring.samples
        self._real = dataset_source(setting.reference, most, "reference")
        self._reference: Reference | None = None

    def check_subject(self, shape: DataShape | DatasetInfo, count: int) -> None:
        """Refuses what cannot be compared, and warns of what makes a score unusual."""
        real = self.setting.reference.info
        if (shape.resolution == 1) != (real.resolution == 1):
            raise ScoreError("Numbers cannot be compared with pictures. Choose another reference.")
        if shape.channels != real.channels and self.scoring.extractor == "classifier":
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
        if isinstance(subject, Model):
            source = model_source(subject, self.scoring.samples, seed)
        else:
            source = dataset_source(subject, self.scoring.samples, "subject", seed)
        reference, fake = self._load_reference(), self._extract(source, "scoring samples")
        scores: dict[str, float] = {}
        with failing_together(self.setting.ranks):
            for done, metric in enumerate(self.metrics if self.setting.ranks.is_first else ()):
                working = Working(activity="computing scores", done=done, total=len(self.metrics))
                with reported_while_busy(working, self._on_event):
                    scores |= metric.compute(fake, reference, self.scoring.extractor)
        scores = self.setting.ranks.gather(scores)[0]
        for name, value in scores.items():
            if not math.isfinite(value):
                raise ScoreError(f"{name} came out as {value}. Try another extractor.")
        return ScoreReport(
            scores=scores,
            extractor=self.scoring.extractor,
            extractor_sha256=self.extractor.sha256,
            reference=self.scoring.reference,
            reference_sha256=self.setting.reference.info.sha256,
            samples=source.count,
            reference_samples=self._reference_count,
        )

    def badness(self, report: ScoreReport) -> float:
        """The first score, signed so that lower is better."""
        first = next(iter(report.scores.values()))
        return -first if self.metrics[0].higher_is_better else first

    def _extract(self, source: Source, activity: str) -> Features:
        features = extract_features(
            source, self.extractor, self.setting.ranks, activity, self._on_event, self._should_stop
        )
        if not features.values.isfinite().all():
            raise ScoreError(
                f"{self.scoring.extractor} gave features that are not finite. Check its weights."
            )
        return features

    def _load_reference(self) -> "Reference":
        from cdlgan.scores.metrics import Reference, summarise

        ranks = self.setting.ranks
        if self._reference is None and self._reference_count:
            hashes = f"{self.setting.reference.info.sha256}-{self.extractor.sha256}"
            path = (
                self.setting.cache
                / f"reference-{CACHE_VERSION}-{hashes}-{self._real.count}.safetensors"
            )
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


def _load_on_every_rank(setting: Setting) -> Extractor:
    load: Callable[[Setting], Extractor] = pkgutil.resolve_name(
        EXTRACTORS[setting.name.partition(":")[0]]
    )
    with failing_together(setting.ranks), seeded_initialisation("extractor"):
        extractor = load(setting)
    if len(set(setting.ranks.gather(extractor.sha256))) > 1:
        raise ScoreError(
            f"The nodes hold different weights for {setting.name}. Give them the same file."
        )
    return extractor


def _setting(scoring: Scoring, reference: Images, ranks: Ranks, cache: Path | None) -> Setting:
    return Setting(scoring.extractor, reference, ranks, (cache or default_cache()) / "scores")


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
    if evaluation is None:
        return None
    name, stored = evaluation.reference or spec.dataset, stored_behind(reference).info
    evaluation = evaluation.model_copy(update={"reference": name})
    check_scoring(evaluation, name, stored, "evaluation.")
    if not (obstacle := too_few_to_score(name, stored)):
        try:
            scorer = Scorer(
                evaluation, _setting(evaluation, reference, ranks, cache), on_event, should_stop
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
) -> ScoreReport:
    """`subject` is a model, its file, a checkpoint, or a dataset."""
    ranks = Ranks(pick_device(device or spec.resources.device))
    if isinstance(subject, Path):
        subject = load_model(subject, ranks.device.type)
    name, stored = spec.reference or "the reference", stored_behind(reference).info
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
    scorer = Scorer(
        spec,
        _setting(spec, reference, ranks, cache),
        on_event if ranks.is_first else ignore,
        lambda: False,
    )
    scorer.check_subject(shape, count)
    return scorer.score(subject, spec.seed)
