"""Commands that submit a job."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from cdlgan_cli.commands.options import (
    Checkpoint,
    DryRun,
    IdempotencyKey,
    Json,
    ModelId,
    Name,
    Notes,
    Out,
    Resolution,
    Sets,
    SpecFile,
    Tags,
    Wait,
    connect,
    destination,
    extension,
    job_ids,
    labels,
    out_option,
    require_empty,
)
from cdlgan_cli.commands.projection import sampling_of

if TYPE_CHECKING:
    from cdlgan_api.schemas import Job
    from cdlgan_cli.commands.session import Session

app = typer.Typer()

_SAMPLE_EXTENSIONS = {"png": "grid", "zip": "zip", "npz": "npz", "gif": "gif", "webp": "webp"}
_EXPORT_EXTENSIONS = {"safetensors": "safetensors", "onnx": "onnx"}


@contextmanager
def _finished_job(
    sets: Sets, as_json: bool, projections: list[str] | None = None, **options: object
) -> "Iterator[tuple[Session, Job]]":
    """Runs the job that a command's options describe. The service stays, for its files."""
    from cdlgan_cli.commands.overrides import overridden, without_none
    from cdlgan_cli.commands.session import printed_if_stopped

    spec = overridden(without_none(**options), sets or ())
    with printed_if_stopped(as_json), connect(needs_worker=True) as session:
        spec = sampling_of(session, projections) | spec if projections else spec
        id = session.submit(session.with_ids(spec)).id
        with session.handling_interrupt(id):
            yield session, session.watch(id)


def _format(stated: str | None, out: str | None, by_ending: dict[str, str]) -> str | None:
    """No file is saved under the ending of another format."""
    implied = by_ending.get(extension(out))
    if stated and implied and stated.strip().lower() != implied:
        raise typer.BadParameter(
            f"--format is {stated}, but --out ends in .{extension(out)}. Change one."
        )
    return stated or implied


@app.command()
def submit(
    spec: SpecFile,
    sets: Sets = None,
    name: Name = None,
    tags: Tags = None,
    notes: Notes = None,
    wait: Wait = False,
    dry_run: DryRun = False,
    idempotency_key: IdempotencyKey = None,
    as_json: Json = False,
) -> None:
    """Queue the job that a spec describes, and print its id."""
    from cdlgan_cli.commands.overrides import read_spec
    from cdlgan_cli.commands.session import printed_if_stopped
    from cdlgan_cli.display import output
    from cdlgan_cli.display.summaries import show_dry_run

    given = read_spec(spec, sets or ()) | labels(name, tags, notes)
    # A dry run's sizes follow the hardware of the workers.
    with printed_if_stopped(as_json), connect(needs_worker=wait or dry_run) as session:
        given = session.with_ids(given)
        if dry_run:
            show_dry_run(session.dry_run(given), as_json)
            return
        job = session.submit(given, idempotency_key)
        if not as_json:
            output.line(job.id)
        if wait:
            job = session.follow(job.id)
        elif job.waiting:
            output.say(job.waiting)
    if as_json:
        output.json_document(job)


@app.command()
def sample(
    job: ModelId,
    count: Annotated[
        int | None, Option(help="How many samples. By default 64, or 8 in an animation.")
    ] = None,
    seed: Annotated[int | None, Option(help="Decides the latents.")] = None,
    seeds: Annotated[
        str | None, Option(metavar="LIST", help="One sample for each seed, as in 3,17,40-45.")
    ] = None,
    classes: Annotated[
        list[str] | None,
        Option(
            "--class",
            metavar="NAME",
            help="A class of a conditional model. Several are taken in turn.",
        ),
    ] = None,
    per_class: Annotated[
        int | None, Option(help="So many of each class, labelled: in a folder/, .zip or .npz.")
    ] = None,
    drop_copies: Annotated[
        bool, Option("--drop-copies", help="Replace samples that repeat a training picture.")
    ] = False,
    reference: Annotated[
        str | None, Option(help="For --drop-copies: a dataset in place of the one trained on.")
    ] = None,
    latents: Annotated[
        list[str] | None,
        Option(
            "--latent",
            metavar="FILE_OR_JOB",
            help="A result of `cdlgan project`. An animation morphs between several.",
        ),
    ] = None,
    truncation: Annotated[
        float | None, Option(help="Below 1, samples are more typical and less varied.")
    ] = None,
    format: Annotated[
        str | None,
        Option(help="grid, zip or npz; gif or webp to interpolate. By default, as --out ends."),
    ] = None,
    frames: Annotated[
        int | None, Option(help="An animation's frames from one sample to the next.")
    ] = None,
    checkpoint: Checkpoint = None,
    sets: Sets = None,
    name: Name = None,
    tags: Tags = None,
    notes: Notes = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Save samples from a model, or an animation."""
    from cdlgan_cli.client.downloads import unpack
    from cdlgan_cli.commands.overrides import overridden, seed_list
    from cdlgan_cli.display import output

    if not format and extension(out) not in ("", *_SAMPLE_EXTENSIONS):
        endings = ", ".join(f".{known}" for known in _SAMPLE_EXTENSIONS)
        raise typer.BadParameter(f"End --out in {endings}, or in / for a folder.")
    given = overridden({"per_class": per_class, "drop_copies": drop_copies}, sets or ())
    stated = format or extension(out) or given.get("format")
    is_labelled = not stated and (given["per_class"] or (given["drop_copies"] and out))
    if folder := out if is_labelled else None:
        require_empty(folder)
    with _finished_job(
        sets,
        as_json,
        latents,
        kind="sample",
        per_class=per_class,
        drop_copies=drop_copies or None,
        reference=reference,
        job=job,
        count=count,
        seed=seed,
        seeds=None if seeds is None else seed_list(seeds),
        classes=classes or None,
        truncation=truncation,
        format="zip" if is_labelled else _format(format, out, _SAMPLE_EXTENSIONS),
        frames=frames,
        checkpoint=checkpoint,
        **labels(name, tags, notes),
    ) as (session, done):
        file = (done.result or {})["artifact"]
        fetch = partial(session.fetch, done.id, file)
        path = (
            unpack(fetch, Path(folder)) if folder else fetch(destination(out, f"{done.id}-{file}"))
        )
    output.result(path, {**done.model_dump(mode="json"), "file": str(path)}, as_json)


@app.command()
def export(
    job: ModelId,
    format: Annotated[
        str | None, Option(help="safetensors or onnx. By default safetensors, or as --out ends.")
    ] = None,
    checkpoint: Checkpoint = None,
    sets: Sets = None,
    name: Name = None,
    tags: Tags = None,
    notes: Notes = None,
    out: Annotated[
        str | None,
        out_option(
            "A new or empty folder, or a .safetensors or .onnx file for the generator alone."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Save a generator, with its config and model card."""
    from cdlgan_cli.display import output

    is_one_file = extension(out) in _EXPORT_EXTENSIONS
    if out and not is_one_file:
        require_empty(out)
    options = {
        "job": job,
        "format": _format(format, out, _EXPORT_EXTENSIONS),
        "checkpoint": checkpoint,
        **labels(name, tags, notes),
    }
    with _finished_job(sets, as_json, kind="export", **options) as (session, done):
        result = done.result or {}
        if out and is_one_file:
            paths = {result["artifact"]: Path(out)}
        else:
            paths = {name: destination(f"{out or done.id}/", name) for name in result["artifacts"]}
        files = [str(session.fetch(done.id, name, path)) for name, path in paths.items()]
    if as_json:
        output.json_document({**done.model_dump(mode="json"), "files": files})
    else:
        for file in files:
            output.line(file)


@app.command()
def evaluate(
    job: Annotated[
        str | None,
        Argument(
            metavar="[JOB_OR_PATH]",
            help="A training job, model:NAME, or a folder, archive or file of pictures.",
            autocompletion=job_ids,
        ),
    ] = None,
    dataset: Annotated[str | None, Option(help="A dataset to score instead of a job.")] = None,
    reference: Annotated[
        str | None, Option(help="The dataset to compare with, or the path of pictures.")
    ] = None,
    resolution: Resolution = None,
    extractor: Annotated[str | None, Option(help="Such as inception or timm:MODEL.")] = None,
    metrics: Annotated[
        list[str] | None,
        Option(
            "--metric",
            metavar="NAME",
            help="Such as fid or copies. By default, all of the extractor's.",
        ),
    ] = None,
    samples: Annotated[int | None, Option(help="How many samples are scored.")] = None,
    checkpoint: Checkpoint = None,
    sets: Sets = None,
    name: Name = None,
    tags: Tags = None,
    notes: Notes = None,
    out: Annotated[
        str | None, out_option("With --metric copies: the file for nearest.png, or a folder/.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Score a model, or one set of pictures against another."""
    from cdlgan_cli.commands.local_pictures import with_datasets
    from cdlgan_cli.commands.overrides import overridden, without_none
    from cdlgan_cli.commands.session import printed_if_stopped
    from cdlgan_cli.display import output
    from cdlgan_cli.display.summaries import basis_of, is_about_counts, show_classes

    given = without_none(
        kind="evaluate",
        job=job,
        dataset=dataset,
        reference=reference,
        extractor=extractor,
        metrics=metrics or None,
        samples=samples,
        checkpoint=checkpoint,
    )
    request = overridden(given | labels(name, tags, notes), sets or ())
    with printed_if_stopped(as_json), connect(needs_worker=True) as session:
        with with_datasets(session, request, resolution) as (request, are_temporary):
            done = session.run(request, leave_running=not are_temporary)
        files = {
            f.role: str(session.fetch(done.id, f.name, destination(out, f"{done.id}-{f.name}")))
            for f in session.artifacts(done.id, "nearest")
        }
    if as_json:
        output.json_document({**done.model_dump(mode="json"), "files": files})
    else:
        output.fields((done.result or {})["scores"] | files)
        show_classes(done)
        output.say(f"Scored {basis_of(done)}.")
    for warning in filter(is_about_counts, done.warnings):
        output.say(f"note: {warning}")
