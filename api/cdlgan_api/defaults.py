"""What `cdlgan train` and the page's form fill in, from the data and the device."""

from collections.abc import Mapping
from typing import Any

from cdlgan.specs import TrainSpec, validate
from cdlgan.specs.base import merge
from cdlgan_api.schemas import Dataset

# A step's cost follows (width × resolution)². At this product it takes two cores about 0.15 s.
_CPU_WIDTH_BY_RESOLUTION = 2048
_CPU_STEPS = 5000
_NARROWEST = 8
_GPU_PASSES, _GPU_STEPS = 100, 50_000
_SHORT_SECONDS, _LONG_SECONDS = 15 * 60, 2 * 3600
# Without a GPU, Inception reads some tens of images a second, and the classifier thousands.
_CHEAP_INCEPTION = {"samples": 500, "every": None}
_CHEAP_CLASSIFIER = {"extractor": "classifier", "samples": 2000, "required": False}


def fitted(
    given: Mapping[str, Any], dataset: Dataset, *, has_gpu: bool, seconds: float | None = None
) -> dict[str, Any]:
    """`seconds` is the time for the whole run, if one was given."""
    usual = validate(TrainSpec, given)
    is_short = bool(seconds and seconds < _SHORT_SECONDS)
    layers = []
    # Another recipe or backbone has sizes of its own, which nothing here knows the cost of.
    is_usual = usual.recipe == "default" and "backbone" not in given.get("model", ())
    if is_usual and dataset.status == "ready":
        layers.append(_size_on_gpu(usual, dataset) if has_gpu else _size(usual, dataset, seconds))
    if is_short or not has_gpu:
        layers.append(_cheap_scoring(given, usual, dataset, may_skip=is_short and not has_gpu))
    return merge(*layers, given)


def _size_on_gpu(usual: TrainSpec, dataset: Dataset) -> dict[str, Any]:
    steps = _GPU_PASSES * (dataset.images or 0) // (usual.batch_size * usual.d_steps)
    return {"steps": max(usual.steps, min(steps, _GPU_STEPS))}


def _size(usual: TrainSpec, dataset: Dataset, seconds: float | None) -> dict[str, Any]:
    assert dataset.resolution and usual.model.width
    width = _CPU_WIDTH_BY_RESOLUTION // dataset.resolution
    if seconds and seconds < _SHORT_SECONDS:
        width = min(width, usual.model.width) // 2
    elif seconds and seconds >= _LONG_SECONDS:
        width *= 2
    return {
        "model": {"width": min(max(width, _NARROWEST), usual.model.width)},
        "steps": min(usual.steps, _CPU_STEPS),
    }


def _cheap_scoring(
    given: Mapping[str, Any], usual: TrainSpec, dataset: Dataset, *, may_skip: bool
) -> dict[str, Any]:
    if usual.evaluation is None or usual.evaluation.extractor in ("classifier", "identity"):
        return {}
    chosen = set(given.get("evaluation", ()))
    if len(dataset.classes) > 1 and not chosen & {"extractor", "metrics", "reference"}:
        return {"evaluation": _CHEAP_CLASSIFIER}
    return {"evaluation": None if may_skip and "evaluation" not in given else _CHEAP_INCEPTION}
