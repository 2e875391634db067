"""Whether a spec suits its datasets. Needs only their descriptions, so it runs before queueing."""

import json
from collections.abc import Sequence
from typing import NoReturn

from cdlgan.errors import Problem, SpecError
from cdlgan.formats.dataset import RESOLUTIONS, DatasetInfo
from cdlgan.specs.base import nearest, validate
from cdlgan.specs.extractors import EXTRACTORS
from cdlgan.specs.jobs import MAX_SAMPLES, Sampling
from cdlgan.specs.methods import CfdOptions
from cdlgan.specs.names import is_stacked
from cdlgan.specs.scoring import MIN_SCORE_SAMPLES, Scoring
from cdlgan.specs.train import ModelSpec, TrainSpec


def _refuse(field: str, message: str) -> NoReturn:
    raise SpecError(Problem(field, message))


def check_stacking(field: str, reference: str, stored: DatasetInfo) -> None:
    if is_stacked(reference) and (stored.channels != 1 or not 2 <= len(stored.classes) <= 10):
        _refuse(field, "Stacking needs grey pictures in 2 to 10 classes, such as mnist.")


def check_training(spec: TrainSpec, stored: DatasetInfo) -> None:
    """`stored` describes the stored dataset behind `spec.dataset`."""
    check_stacking("dataset", spec.dataset, stored)
    backbone = spec.model.backbone
    if spec.model.conditional and (len(stored.classes) < 2 or is_stacked(spec.dataset)):
        _refuse(
            "model.conditional",
            f"'{spec.dataset}' has no classes. Import it with a folder for each class.",
        )
    if stored.is_pictures and spec.model.makes_numbers:
        _refuse(
            "model.backbone",
            f"{backbone} makes numbers, not pictures. Choose photo, or train on gaussian-1d.",
        )
    if not stored.is_pictures and not spec.model.makes_numbers:
        _refuse(
            "model.backbone",
            f"{backbone} makes pictures, and this dataset holds numbers. Use the toy recipe.",
        )
    if stored.is_pictures and stored.resolution not in RESOLUTIONS:
        _refuse(
            "dataset",
            f"The networks cannot make {stored.resolution} px. Import it at one of {RESOLUTIONS}.",
        )


def check_scoring(scoring: Scoring, reference: str, stored: DatasetInfo, prefix: str = "") -> None:
    """`stored` describes the stored dataset behind `reference`. `prefix` leads field names."""
    check_stacking(f"{prefix}reference", reference, stored)
    if not scoring.feature_metrics:
        if not stored.is_pictures:
            _refuse(f"{prefix}metrics", "Only pictures are checked for copies. Choose another.")
        return
    extractor = EXTRACTORS.require(scoring.extractor_kind)
    if stored.is_pictures == extractor.takes_numbers:
        _refuse(
            f"{prefix}extractor",
            "Score numbers with identity, and pictures with dinov2, inception or classifier.",
        )
    if extractor.needs_classes and len(stored.classes) < 2:
        _refuse(
            f"{prefix}extractor",
            f"The classifier learns from labels, and '{reference}' has none. "
            "Import it with a folder for each class, or choose dinov2 or inception.",
        )
    if "modes" in scoring.metrics and not is_stacked(reference):
        _refuse(f"{prefix}metrics", "modes are counted on stacked digits, such as stacked:mnist.")


def check_fine_tuning(
    spec: TrainSpec, parent: TrainSpec, resolution: int | None, parent_resolution: int | None
) -> None:
    """G must be of the parent's kind. A resolution is None while it is not known."""
    fields = {"backbone", "latent", "options"}
    if resolution and resolution == parent_resolution:
        fields.add("width")
    for name, value in parent.model.model_dump(include=fields).items():
        if spec.model.model_dump()[name] != value:
            _refuse(f"model.{name}", f"The run to fine-tune has {json.dumps(value)}. Use the same.")


def check_weights_fit(
    spec: TrainSpec, stored: DatasetInfo | None, parent: TrainSpec, trained_on: DatasetInfo | None
) -> None:
    """An unknown dataset is None."""
    check_channels(spec.dataset, _channels(spec, stored), _channels(parent, trained_on))


def check_channels(dataset: str, channels: int | None, parent_channels: int | None) -> None:
    if channels and parent_channels and channels != parent_channels:
        _refuse(
            "dataset",
            f"The run to fine-tune makes {parent_channels} channel(s), and '{dataset}' has "
            f"{channels}. Fine-tune grey on grey, and colour on colour.",
        )


def _channels(spec: TrainSpec, stored: DatasetInfo | None) -> int | None:
    if is_stacked(spec.dataset):
        return 3
    return stored.channels if stored else None


def critic_outputs(spec: TrainSpec, channels: int) -> int:
    """How many values D gives for an image."""
    if not isinstance(spec.options, CfdOptions):
        return 1
    return spec.options.critic_outputs or (10 if channels == 1 else 32)


def check_sampling(wanted: Sampling, model: ModelSpec) -> None:
    if model.makes_numbers and wanted.format not in ("npz", "grid"):
        _refuse("format", "This model makes numbers. Choose npz or grid.")
    if model.makes_numbers and wanted.drop_copies:
        _refuse("drop_copies", "This model makes numbers, and only pictures can be copies.")
    if wanted.per_class and not model.conditional:
        _refuse("per_class", "This model is not conditional. Train one with model.conditional.")
    if any(len(latent) != model.latent for latent in wanted.latents):
        _refuse("latents", f"Give each latent of this model {model.latent} numbers.")


def counted[S: Sampling](wanted: S, classes: Sequence[str]) -> S:
    """With the count that `per_class` comes to, for a model that knows `classes`."""
    if not (wanted.per_class and classes):
        return wanted
    count = wanted.per_class * len(set(wanted.classes) or classes)
    if wanted.count not in (wanted.per_class, count):
        _refuse("count", "Give count or per_class, not both.")
    if count > MAX_SAMPLES:
        _refuse("per_class", f"That makes {count:,} samples, and the limit is {MAX_SAMPLES:,}.")
    return validate(type(wanted), {**wanted.model_dump(), "count": count})


def check_projection(model: ModelSpec, stored: DatasetInfo | None = None) -> None:
    if model.makes_numbers:
        _refuse("job", "This model makes numbers, so it has no picture to compare.")
    if stored and stored.images != 1:
        _refuse("dataset", f"Give one picture to project. This holds {stored.images:,}.")


def labels_of(wanted: Sequence[str | int], classes: Sequence[str]) -> list[int]:
    """The labels of the named classes, for a model that knows `classes`."""
    if wanted and not classes:
        _refuse("classes", "This model is not conditional. Train one with model.conditional.")
    label_of = {name: label for label, name in reversed(list(enumerate(classes)))}
    for name in map(str, wanted):
        if name not in label_of:
            example = nearest(name, classes) or classes[0]
            _refuse("classes", f"The model has no class '{name[:100]}'. Try '{example}'.")
    return [label_of[str(name)] for name in wanted]


def too_few_to_score(reference: str, stored: DatasetInfo) -> str | None:
    """Why a dataset is too small to take part in a score, if it is."""
    if stored.images >= MIN_SCORE_SAMPLES:
        return None
    return (
        f"'{reference}' has too few images to score: {stored.images}, where at least "
        f"{MIN_SCORE_SAMPLES} are needed. Add images, or score against a larger dataset."
    )
