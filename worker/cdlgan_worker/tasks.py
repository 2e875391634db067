"""What a rank does for each kind of job. Each task imports only what it needs."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from cdlgan.formats.dataset import Dataset, Images
from cdlgan.formats.events import EventSink, FileWritten
from cdlgan.formats.pictures import grid_png
from cdlgan.specs import EvaluateSpec, ExportSpec, SampleSpec, TrainSpec, validate
from cdlgan.specs.jobs import ProjectSpec
from cdlgan_store.jobs.imports import BUILT_IN, PREVIEW_FILE, ImportSpec
from cdlgan_store.jobs.outcomes import Outcome
from cdlgan_worker.plan import Plan

ShouldStop = Callable[[], bool]
# The page's list of datasets loads the preview of each.
_PREVIEW_SIDE = 2048


def _train(plan: Plan, emit: EventSink, should_stop: ShouldStop) -> Outcome:
    from cdlgan.training import Trainer

    spec = validate(TrainSpec, plan.spec)
    reference = spec.evaluation.reference if spec.evaluation else None
    with _process_group(plan):
        result = Trainer(
            spec,
            _images(spec.dataset, plan.dataset),
            plan.output,
            reference=_images(reference, plan.reference) if reference else None,
            resume=plan.resume,
            fine_tune=plan.model,
            cache=plan.cache,
            on_event=emit,
            should_stop=should_stop,
            device=plan.device,
            started=plan.started,
        ).run()
    if not result.finished:
        return Outcome(kind="stopped", reason=f"Handed back at step {result.step}.")
    return Outcome(kind="succeeded", result=result.model_dump(mode="json", exclude={"finished"}))


def _sample(plan: Plan, emit: EventSink, should_stop: ShouldStop) -> Outcome:
    from cdlgan.formats.checkpoint import read_header
    from cdlgan.inference.sampling import write_samples

    assert plan.model
    spec = validate(SampleSpec, plan.spec)
    trained_on = _images(spec.reference, plan.reference) if spec.drop_copies else None
    path = write_samples(spec, plan.model, plan.output, emit, plan.device, trained_on)
    result = {"artifact": path.name, "step": read_header(plan.model).step}
    return Outcome(kind="succeeded", result=result)


def _evaluate(plan: Plan, emit: EventSink, should_stop: ShouldStop) -> Outcome:
    from cdlgan.formats.checkpoint import read_header
    from cdlgan.scores import evaluate

    spec = validate(EvaluateSpec, plan.spec)
    with _process_group(plan):
        report = evaluate(
            spec,
            plan.model or _images(spec.dataset, plan.dataset),
            _images(spec.reference, plan.reference),
            cache=plan.cache,
            on_event=emit,
            device=plan.device,
            folder=plan.output,
        )
    result = {
        "scores": report.scores,
        "score_report": report.model_dump(mode="json"),
        "step": read_header(plan.model).step if plan.model else None,
    }
    return Outcome(kind="succeeded", result=result)


def _export(plan: Plan, emit: EventSink, should_stop: ShouldStop) -> Outcome:
    from cdlgan.formats.export import CONFIG_FILE, Config
    from cdlgan.inference.export import export_file

    assert plan.model
    paths = export_file(validate(ExportSpec, plan.spec), plan.model, plan.output, plan.device)
    config = Config.model_validate_json((plan.output / CONFIG_FILE).read_bytes())
    for path in paths:
        emit(FileWritten(role="export", step=config.step, path=path))
    result = {
        "artifact": paths[0].name,
        "artifacts": [path.name for path in paths],
        "step": config.step,
        "weights_sha256": config.weights_sha256,
        "scores": config.score_report.scores if config.score_report else {},
        "copies": config.copies and config.copies.model_dump(mode="json"),
    }
    return Outcome(kind="succeeded", result=result)


def _project(plan: Plan, emit: EventSink, should_stop: ShouldStop) -> Outcome:
    from cdlgan.inference.project_job import write_projection

    assert plan.model
    spec = validate(ProjectSpec, plan.spec)
    picture = _images(spec.dataset, plan.dataset)
    found = write_projection(spec, plan.model, picture, plan.output, emit, plan.device)
    return Outcome(kind="succeeded", result={**found, "artifact": "projection.png"})


def _keep(plan: Plan, emit: EventSink, should_stop: ShouldStop) -> Outcome:
    from cdlgan.formats.checkpoint import MODEL_FILE
    from cdlgan.formats.export import CONFIG_FILE, Config
    from cdlgan.inference.model import load_model

    assert plan.model
    # Loading holds the tensors against the spec, before anything is allocated.
    model = load_model(plan.model, plan.device)
    config = Config.of(model.header, model.weights_sha256)
    (plan.output / "model").mkdir()
    model.save(plan.output / "model" / MODEL_FILE)
    (plan.output / CONFIG_FILE).write_bytes(config.model_dump_json().encode())
    result = config.model_dump(include={"step", "weights_sha256"})
    return Outcome(kind="succeeded", result={"model": plan.spec["name"], **result})


def _import(plan: Plan, emit: EventSink, should_stop: ShouldStop) -> Outcome:
    from cdlgan.data import build_built_in, import_dataset

    spec, destination = validate(ImportSpec, plan.spec), plan.output / "dataset"
    if spec.source == BUILT_IN:
        info = build_built_in(spec.name, destination, emit)
    else:
        assert plan.source
        base = Dataset.open(plan.reference) if plan.reference else None
        info = import_dataset(plan.source, destination, spec.options, emit, base=base)
    across = min(8, _PREVIEW_SIDE // info.resolution)
    shown = min(info.images, across**2 if info.is_pictures else 10_000)
    spread = np.linspace(0, info.images - 1, shown, dtype=np.int64)
    (destination / PREVIEW_FILE).write_bytes(grid_png(Dataset.open(destination).take(spread)))
    result = {"dataset": spec.name, "images": info.images, "sha256": info.sha256}
    return Outcome(kind="succeeded", result=result)


TASKS: dict[str, Callable[[Plan, EventSink, ShouldStop], Outcome]] = {
    "train": _train,
    "sample": _sample,
    "evaluate": _evaluate,
    "export": _export,
    "project": _project,
    "keep": _keep,
    "import": _import,
}


def _images(reference: str | None, folder: Path | None) -> Images:
    from cdlgan.data.stacked import as_named

    assert reference and folder
    return as_named(reference, Dataset.open(folder))


@contextmanager
def _process_group(plan: Plan) -> Iterator[None]:
    if plan.ranks == 1:
        yield
        return

    import torch.distributed as dist

    from cdlgan.ranks import join
    from cdlgan.runtime.device import pick_device

    under_torchrun = "MASTER_ADDR" in os.environ
    join(
        pick_device(plan.device),
        # Ranks on one machine meet in a file, so that no port is opened beyond loopback.
        init_method="env://" if under_torchrun else f"file://{plan.folder / 'rendezvous'}",
        rank=int(os.environ["RANK"]),
        world_size=plan.ranks,
    )
    yield
    # No rank leaves while another may still need it.
    dist.barrier()
