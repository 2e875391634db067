"""From a request to a spec. Every default that depends on anything is decided here."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from cdlgan.errors import Problem, SpecError
from cdlgan.formats.dataset import DatasetInfo
from cdlgan.specs.backbones import BACKBONES, Workload
from cdlgan.specs.base import choose, merge, plain_spelling, validate
from cdlgan.specs.extractors import EXTRACTORS
from cdlgan.specs.jobs import EvaluateSpec, ExportSpec, ProjectSpec, SampleSpec
from cdlgan.specs.methods import METHODS
from cdlgan.specs.names import GAUSSIAN, STACKED_IMAGES, is_stacked
from cdlgan.specs.recipes import RECIPES
from cdlgan.specs.train import TrainSpec

Fields = Mapping[str, Any]
JobSpec = TrainSpec | SampleSpec | EvaluateSpec | ExportSpec | ProjectSpec
KINDS: dict[str, type[JobSpec]] = {
    "train": TrainSpec,
    "sample": SampleSpec,
    "evaluate": EvaluateSpec,
    "export": ExportSpec,
    "project": ProjectSpec,
}

# D learns a set of fewer images than this by heart, unless it sees them changed.
FEW_IMAGES = 5000
_GPU_PASSES, _GPU_STEPS = 100, 50_000
_STACKED_SAMPLES = 25_600
_WITHOUT_MUON = {"optimizer": {"name": "adam", "g_lr": 2e-3, "d_lr": 2e-3}}
# Backbones whose channels double from `width` inwards, and the width that can still make colours.
_DOUBLE_INWARDS, _LEAST_WIDTH = ("photo", "dcgan", "unrolled"), 4
# Stands in for a dataset that is still being imported.
_TYPICAL = DatasetInfo(images=FEW_IMAGES, resolution=64, channels=3, sha256="", shard_images=1)


class Hardware(NamedTuple):
    """What a job runs on."""

    device: str = "cpu"


def resolve(
    request: Any,
    dataset: DatasetInfo | None = None,
    hardware: Hardware | None = None,
    parent: TrainSpec | None = None,
    parent_resolution: int | None = None,
) -> JobSpec:
    """A pure function. The spec that it gives, sent as a request, resolves to itself.

    `dataset` describes the stored dataset that is trained on, and `parent` is the run whose model
    is fine-tuned or used. With any of them not known yet, the spec is only provisional.
    """
    if not isinstance(request, Mapping):
        example = '{"kind": "train", "dataset": "digits"}'
        raise SpecError(Problem("", f"A spec is a mapping, such as {example}."))
    if "kind" not in request:
        kinds = ", ".join(KINDS)
        raise SpecError(Problem("kind", f"This field is required. Choose from: {kinds}."))
    kind = choose("kind", request["kind"], KINDS)
    if kind == "train":
        return resolve_training(request, dataset, hardware, parent, parent_resolution)
    if kind == "evaluate":
        return resolve_evaluation(request, parent)
    return validate(KINDS[kind], request)


def resolve_training(
    request: Fields,
    dataset: DatasetInfo | None = None,
    hardware: Hardware | None = None,
    parent: TrainSpec | None = None,
    parent_resolution: int | None = None,
) -> TrainSpec:
    if parent:
        inherited = _inherited(parent, parent_resolution, dataset, _part(request, "model"))
        # Anchors would give the latents other meanings than those that G has learnt.
        request = merge({"model": inherited, "anchor_steps": 0}, request)
    dataset, hardware = dataset or _TYPICAL, hardware or Hardware()
    usual = "toy" if plain_spelling(request.get("dataset")) == GAUSSIAN else "default"
    recipe = choose("recipe", request.get("recipe", usual), RECIPES)
    request = _with_names(merge(request, {"recipe": recipe}), RECIPES[recipe])
    is_auto = plain_spelling(request.get("augment", RECIPES[recipe].get("augment"))) == "auto"
    if is_auto:
        request["augment"] = ()
    elif not isinstance(request.get("augment", ()), list | tuple):
        mend = "Give auto, or a list such as [colour, translation]. [] is none."
        raise SpecError(Problem("augment", mend))

    # Defaults follow what values mean, not how they are spelt, so a draft is validated first.
    workload = Workload(dataset.resolution, dataset.channels, dataset.images, False, None)
    draft = _filled({**request, "evaluation": None}, workload)
    device = hardware.device if draft.resources.device == "auto" else draft.resources.device
    workload = workload._replace(has_gpu=device == "cuda", seconds=draft.max_seconds)
    if is_stacked(draft.dataset):
        workload = workload._replace(channels=3, images=STACKED_IMAGES)
    if is_auto:
        request = merge(_augmentation(draft, workload), _without(request, "augment"))
    else:
        # Changes that are asked for by name apply to every image, and anchors would copy them.
        unanchored = {"anchor_steps": 0} if draft.augment else {}
        request = {"augment_target": None, **unanchored, **request}
    evaluation = _evaluation(request, draft, workload)
    return _filled(
        {**request, "evaluation": evaluation},
        workload,
        _optimizer(request, draft),
        _schedule(request, draft, workload),
    )


def _inherited(
    parent: TrainSpec, resolution: int | None, dataset: DatasetInfo | None, asked: Fields
) -> Fields:
    """Its networks are the only ones that fit its weights, whatever the recipe has become."""
    model = parent.model.model_dump(exclude={"sync_batch_norm"})
    if not dataset:
        return model
    model["conditional"] &= len(dataset.classes) > 1
    doubles = model["backbone"] in _DOUBLE_INWARDS and "width" not in asked
    if doubles and resolution and resolution != dataset.resolution:
        # The layers at each side then have the channels that they had.
        width, rest = divmod(model["width"] * resolution, dataset.resolution)
        if rest or width < min(_LEAST_WIDTH, model["width"]):
            message = (
                f"The layers of a {resolution} px model of width {model['width']} do not fit "
                f"{dataset.resolution} px. Import the pictures smaller."
            )
            raise SpecError(Problem("dataset", message))
        model["width"] = min(width, 512)
    return model


def resolve_evaluation(request: Fields, parent: TrainSpec | None = None) -> EvaluateSpec:
    if parent and not request.get("reference"):
        request = {**request, "reference": parent.dataset}
    fields = _scoring(request, request.get("reference"), "", every_metric=True)
    return validate(EvaluateSpec, fields)


def resumed(
    spec: TrainSpec,
    changes: Fields,
    dataset: DatasetInfo | None = None,
    hardware: Hardware | None = None,
) -> TrainSpec:
    """The spec of a run that goes on. A new length replaces the old, in steps or in time."""
    fields = spec.model_dump(mode="json")
    if "max_seconds" in changes or changes.get("steps", spec.steps) != spec.steps:
        fields = merge(
            fields, {"steps": None, "max_seconds": None, "optimizer": {"decay_plan": ()}}
        )
    if "evaluation" in changes:
        del fields["evaluation"]
    if plain_spelling(changes.get("method", spec.method)) != spec.method:
        del fields["options"]
    if plain_spelling(changes.get("augment")) == "auto":
        changes = _without(changes, "augment")
    return resolve_training(merge(fields, changes), dataset, hardware)


def _without(fields: Fields, name: str) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key != name}


def _part(fields: Fields, name: str) -> Fields:
    """Validation refuses one that is no mapping."""
    return part if isinstance(part := fields.get(name), Mapping) else {}


def _with_names(request: Fields, recipe: Fields) -> dict[str, Any]:
    """With the method and the backbones filled in, and spelt as their registries do."""
    method = choose("method", request.get("method", recipe["method"]), METHODS)
    named = merge(METHODS[method].defaults, request)
    model = {"backbone": recipe["model"]["backbone"], **_part(named, "model")}
    for name in ("backbone", "discriminator"):
        if name == "backbone" or model.get(name) is not None:
            model[name] = choose(f"model.{name}", model[name], BACKBONES)
    if model.get("width", 0) is None:
        del model["width"]
    is_mapping = isinstance(named.get("model", {}), Mapping)
    return {**named, "method": method, "model": model if is_mapping else named["model"]}


def _filled(request: Fields, workload: Workload, *layers: Fields) -> TrainSpec:
    recipe = RECIPES[request["recipe"]]
    model = {**recipe["model"], **_part(request, "model")}
    of_g, of_d = (
        merge({"model": entry.defaults}, entry.tuned(workload))
        if request["recipe"] == "default"
        else {"model": entry.defaults}
        for entry in map(BACKBONES.require, (model["backbone"], _d_backbone(model)))
    )
    if of_g["model"].get("width", 0) is None:
        # Only its own D knows its standard sizes.
        of_g = merge(of_g, {"model": {"width": of_d["model"].get("width", 64)}})
    defaults = merge(recipe, _share(of_g, of_d=False), _share(of_d, of_d=True), *layers)
    # A recipe's options apply to whichever methods have them.
    known = METHODS[request["method"]].options.model_fields
    options = {name: value for name, value in _part(defaults, "options").items() if name in known}
    return validate(TrainSpec, merge({**defaults, "options": options, "augment": ()}, request))


def _d_backbone(model: Fields) -> str:
    return str(model.get("discriminator") or model["backbone"])


def _share(fields: Fields, *, of_d: bool) -> dict[str, Any]:
    """Of a backbone's defaults, those that belong to its D, or the rest."""
    shares = {}
    for name, value in fields.items():
        is_of_d = name == "spectral_norm" or "_d_" in f"_{name}"
        if isinstance(value, Mapping) and not is_of_d:
            shares[name] = _share(value, of_d=of_d)
        elif is_of_d == of_d:
            shares[name] = value
    return shares


def _optimizer(request: Fields, draft: TrainSpec) -> Fields:
    """Muon's long steps are safe only where a normalisation takes away the weights' scale."""
    is_safe = draft.model.spectral_norm or draft.model.d_batch_norm
    is_muon = draft.optimizer.name == "muon" and (is_safe or "name" in _part(request, "optimizer"))
    return _WITHOUT_MUON if draft.recipe == "default" and not is_muon else {}


def _augmentation(draft: TrainSpec, workload: Workload) -> Fields:
    if draft.augment_target:
        return {"augment": ("colour", "translation", "cutout"), "augment_ramp": 50}
    # Translation, and on grey pictures a change of brightness, slow learning more than they help.
    changes = ("cutout",) if workload.channels == 1 else ("colour", "cutout")
    is_needed = workload.images < FEW_IMAGES and not draft.model.makes_numbers
    # Until D has seen each image many times it knows none by heart, and changes only slow it down.
    ramp = 200 if draft.recipe == "default" else 0
    return {"augment": changes if is_needed else (), "augment_ramp": ramp}


def _schedule(request: Fields, draft: TrainSpec, workload: Workload) -> Fields:
    steps = draft.steps
    if "steps" not in request and workload.seconds:
        steps = None
    elif "steps" not in request and workload.has_gpu and draft.recipe == "default":
        passes = _GPU_PASSES * workload.images // (draft.batch_size * draft.d_steps)
        steps = max(steps or 0, min(passes, _GPU_STEPS))
    # A short run gets enough grids to watch, and a long one no more than a few hundred.
    expected = steps or int((workload.seconds or 0) * (40 if workload.has_gpu else 5))
    return {"steps": steps, "grid_every": max(min(expected // 25, 250), 100, expected // 200)}


def _evaluation(request: Fields, draft: TrainSpec, workload: Workload) -> Any:
    given = request.get("evaluation", {})
    if not isinstance(given, Mapping):
        return given
    reference = given.get("reference") or draft.dataset
    usual: dict[str, Any] = {"required": "extractor" in given}
    is_open = not (given.keys() & {"extractor", "metrics"} or _has_own_score(reference))
    if is_open or plain_spelling(given.get("extractor")) == "dinov2":
        usual |= _dinov2(workload)
    if not given.keys() & {"every", "time_share"}:
        usual |= {"time_share": 0.04} if is_open or workload.seconds else {"every": 2500}
    return _scoring(merge(usual, given), reference, "evaluation.", every_metric=False)


def _dinov2(workload: Workload) -> Fields:
    """The size and count follow only the data and the device, so that a user's runs compare."""
    side = 224 if workload.has_gpu else 56 if workload.resolution <= 64 else 112
    return {
        "extractor": "dinov2",
        "options": {"side": side},
        "metrics": ["fid", "coverage"],
        "samples": 10_000 if workload.has_gpu else 512,
    }


def offline(spec: TrainSpec, reference: DatasetInfo, *, trains: bool, scores: bool) -> TrainSpec:
    """The spec of a new run that lacks the pretrained weights that it `trains` or `scores` with."""
    fields = spec.model_dump(mode="json")
    if trains:
        fields["model"]["d_options"]["features"] = None
    if scores:
        classifier = {"extractor": "classifier", "options": {}, "samples": 2000}
        # The classifier needs classes, and the check for copies needs nothing.
        fields["evaluation"] |= classifier if reference.classes[1:] else {"metrics": ["copies"]}
    return validate(TrainSpec, fields)


def _has_own_score(reference: object) -> str | None:
    """The extractor of data that no pretrained network suits."""
    if plain_spelling(reference) == GAUSSIAN:
        return "identity"
    return "classifier" if is_stacked(reference) else None


def _scoring(given: Fields, reference: object, prefix: str, *, every_metric: bool) -> Fields:
    named = str(given.get("extractor", _has_own_score(reference) or "inception"))
    kind, colon, argument = named.strip().partition(":")
    kind = choose(f"{prefix}extractor", kind, EXTRACTORS)
    entry = EXTRACTORS[kind]
    if not re.fullmatch(entry.argument, argument := argument.lower()) or (colon and not argument):
        mend = (
            "a name from its own list, such as timm:resnet18.a1_in1k" if entry.argument else "none"
        )
        raise SpecError(Problem(f"{prefix}extractor", f"After a colon, {kind} takes {mend}."))
    metrics = [name for name in entry.metrics if name != "modes"]
    usual: dict[str, Any] = {"metrics": metrics if every_metric else metrics[:1]}
    if is_stacked(reference) and "modes" in entry.metrics:
        usual = {"metrics": ["modes"], "samples": _STACKED_SAMPLES}
    return merge(usual, entry.defaults, given, {"extractor": kind + colon + argument})
