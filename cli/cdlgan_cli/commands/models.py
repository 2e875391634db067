"""Commands that make and use models."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from cdlgan.errors import CdlganError
from cdlgan_cli.commands.options import (
    JobId,
    Json,
    Out,
    Resolution,
    Sets,
    SpecFile,
    Steps,
    Wait,
    connect,
    destination,
    tell_saved,
)

app = typer.Typer()

Checkpoint = Annotated[str | None, Option(help="latest, best, or a step.")]


@app.command()
def demo(steps: Steps = None) -> None:
    """Train on handwritten digits, offline, and save cdlgan-demo.png."""
    from cdlgan_cli import demo

    demo.run(steps)


@app.command()
def train(
    source: Annotated[
        str, Argument(metavar="PATH_OR_NAME", help="A folder, archive or file, or a dataset.")
    ],
    steps: Steps = None,
    resolution: Resolution = None,
    method: Annotated[str | None, Option(help="The loss terms, such as cdl or plain.")] = None,
    sets: Sets = None,
    out: Annotated[
        Path | None, Option("--out", "-o", help="Where to make the job's folder of results.")
    ] = None,
    fresh: Annotated[
        bool, Option("--fresh", help="Start anew, even if this was run before.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Go from pictures to a grid and a model. Run it again to resume."""
    from cdlgan.specs import SpecError, TrainSpec, validate
    from cdlgan.specs.imports import ImportOptions
    from cdlgan_cli import output, training
    from cdlgan_cli.overrides import overridden, stated
    from cdlgan_cli.packing import Upload
    from cdlgan_cli.session import printed_if_stopped

    path = Path(source) if source and (Path(source).exists() or "/" in source) else None
    upload = Upload(path) if path else None
    parent = training.output_parent(path, out)
    given = overridden(stated(kind="train", steps=steps, method=method), sets or ())
    if "dataset" in given:
        raise CdlganError("--set dataset: The first argument names the dataset. Remove this.")
    # Mistakes are told before the upload, not after it.
    options = validate(ImportOptions, stated(resolution=resolution))
    try:
        spec = validate(TrainSpec, {**given, "dataset": "pictures" if path else source})
    except SpecError as error:
        if error.problems[0].field != "dataset":
            raise
        raise CdlganError(f"There is no folder, file or dataset named {source}.") from None

    with printed_if_stopped(as_json), connect(works=True) as session:
        if path and upload:
            dataset = training.uploaded(session, path, upload, options)
        else:
            dataset = training.named(session, spec.dataset)
        if resolution not in (None, dataset.resolution):
            raise CdlganError(
                f"'{dataset.name}' is stored at {dataset.resolution} px. "
                "Leave --resolution out, or give the path of the pictures."
            )
        given["dataset"] = dataset.name if path else spec.dataset
        job = session.follow(training.started(session, given, dataset, fresh).id, training.AGAIN)
        files = training.saved(session, job, parent / Path(job.id).name)
    if as_json:
        output.json_document({**job.model_dump(mode="json"), "files": files})
    else:
        output.fields({"job": job.id, "scores": (job.result or {}).get("scores"), **files})


@app.command()
def submit(
    spec: SpecFile,
    sets: Sets = None,
    wait: Wait = False,
    idempotency_key: Annotated[
        str | None, Option(help="Sent again with the same key, the spec gives the same job.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Queue the job that a spec describes, and print its id."""
    from cdlgan.specs import parse_spec
    from cdlgan_cli import output
    from cdlgan_cli.overrides import read_spec
    from cdlgan_cli.session import printed_if_stopped

    given = read_spec(spec, sets or ())
    parse_spec(given)
    assert isinstance(given, dict)
    with printed_if_stopped(as_json), connect(works=wait) as session:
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
    job: JobId,
    count: Annotated[int | None, Option(help="How many samples. By default, 64.")] = None,
    seed: Annotated[int | None, Option(help="Decides the latents.")] = None,
    format: Annotated[str | None, Option(help="grid (one PNG), zip (a PNG each) or npz.")] = None,
    checkpoint: Checkpoint = None,
    sets: Sets = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Draw samples from a training job's model, and save them."""
    from cdlgan_cli import output
    from cdlgan_cli.overrides import overridden, stated
    from cdlgan_cli.session import printed_if_stopped

    implied = {".npz": "npz", ".zip": "zip"}.get(out.suffix.lower()) if out else None
    given = stated(job=job, count=count, seed=seed, format=format or implied, checkpoint=checkpoint)
    spec = overridden({"kind": "sample", **given}, sets or ())
    with printed_if_stopped(as_json), connect(works=True) as session:
        done = session.follow(session.submit(spec).id)
        name = (done.result or {})["artifact"]
        path = session.fetch(done.id, name, destination(out, f"{done.id}-{name}"))
    if as_json:
        output.json_document({**done.model_dump(mode="json"), "file": str(path)})
    else:
        tell_saved(path, as_json)


@app.command()
def evaluate(
    job: Annotated[str | None, Argument(metavar="[JOB]", help="The training job to score.")] = None,
    dataset: Annotated[str | None, Option(help="A dataset to score instead of a job.")] = None,
    reference: Annotated[str | None, Option(help="The dataset to compare with.")] = None,
    extractor: Annotated[str | None, Option(help="inception, classifier or timm:MODEL.")] = None,
    metrics: Annotated[
        list[str] | None, Option("--metric", help="Such as fid or kid. By default, all that apply.")
    ] = None,
    samples: Annotated[int | None, Option(help="How many samples are scored.")] = None,
    checkpoint: Checkpoint = None,
    sets: Sets = None,
    as_json: Json = False,
) -> None:
    """Score a model, or one dataset against another."""
    from cdlgan_cli import output
    from cdlgan_cli.overrides import overridden, stated
    from cdlgan_cli.session import printed_if_stopped

    given = stated(
        kind="evaluate",
        job=job,
        dataset=dataset,
        reference=reference,
        extractor=extractor,
        metrics=metrics or None,
        samples=samples,
        checkpoint=checkpoint,
    )
    spec = overridden(given, sets or ())
    with printed_if_stopped(as_json), connect(works=True) as session:
        done = session.follow(session.submit(spec).id)
    if as_json:
        output.json_document(done)
    else:
        output.fields((done.result or {})["scores"])
