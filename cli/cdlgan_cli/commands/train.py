"""Commands that go all the way from pictures to a model."""

import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from cdlgan.errors import CdlganError
from cdlgan_cli.commands.options import (
    DryRun,
    Json,
    Name,
    Notes,
    Resolution,
    Sets,
    Tags,
    connect,
    labels,
    time_option,
)

app = typer.Typer()

Steps = Annotated[int | None, Option(min=1, help="How many generator updates.")]


@app.command()
def demo(steps: Steps = None) -> None:
    """Train on handwritten digits, offline, and save cdlgan-demo.png."""
    from cdlgan_cli.local import demo

    demo.run(steps)


@app.command()
def train(
    source: Annotated[
        str, Argument(metavar="PATH_OR_NAME", help="A folder, archive or file, or a dataset.")
    ],
    seconds: Annotated[
        float | None, time_option("End the whole command in this time, such as 90s, 30m or 1h30m.")
    ] = None,
    steps: Steps = None,
    resolution: Resolution = None,
    method: Annotated[str | None, Option(help="The loss terms, such as cdl or plain.")] = None,
    sets: Sets = None,
    name: Name = None,
    tags: Tags = None,
    notes: Notes = None,
    out: Annotated[
        Path | None, Option("--out", "-o", help="Where to make the job's folder of results.")
    ] = None,
    fresh: Annotated[
        bool, Option("--fresh", help="Start anew, even if this was run before.")
    ] = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Go from pictures to a grid and a model. Run it again to resume."""
    # Python's own start was all processor time. The process may be older, if a shell ran `exec`.
    began = time.monotonic() - time.process_time()
    from cdlgan.specs import validate
    from cdlgan.specs.imports import ImportOptions
    from cdlgan_cli.client.uploads import Upload
    from cdlgan_cli.commands import train_stages as stages
    from cdlgan_cli.commands.overrides import overridden, without_none
    from cdlgan_cli.commands.session import printed_if_stopped
    from cdlgan_cli.display import output
    from cdlgan_cli.display.summaries import findings_of, say_warnings, show_classes, show_dry_run

    path = Path(source) if source and (Path(source).exists() or "/" in source) else None
    upload = Upload(path) if path else None
    parent = stages.output_parent(path, out)
    options = validate(ImportOptions, without_none(resolution=resolution))
    given = without_none(kind="train", steps=steps, max_seconds=seconds, method=method)
    request = overridden(given, sets or ()) | labels(name, tags, notes)
    if "dataset" in request:
        raise CdlganError("--set dataset: The first argument names the dataset. Remove this.")
    if request["kind"] != "train":
        raise CdlganError("--set kind: This command trains. For another kind, use `cdlgan submit`.")
    if seconds and request["max_seconds"] != seconds:
        raise typer.BadParameter("--time sets max_seconds. Give one or the other.")
    reference = request["dataset"] = (
        stages.upload_name(path, upload, options)
        if path and upload
        else stages.dataset_reference(source)
    )

    with printed_if_stopped(as_json), connect(needs_worker=True) as session:
        request = session.with_ids(request)
        stages.check_before_import(session, request)
        with stages.ready_dataset(session, reference, upload, options, keep=not dry_run) as dataset:
            if resolution not in (None, dataset.resolution):
                raise CdlganError(
                    f"'{dataset.name}' is stored at {dataset.resolution} px. "
                    "Leave --resolution out, or give the path of the pictures."
                )
            request["dataset"] = dataset.name if upload else reference
            earlier = None if fresh else stages.earlier_job(session, request, dataset)
            if dry_run:
                if earlier:
                    output.say(f"Without --fresh, this line goes on with job {earlier.id}.")
                return show_dry_run(session.dry_run(request), as_json)
        elapsed = time.monotonic() - began if seconds else None
        job = (
            stages.resume(session, earlier, request)
            if earlier
            else stages.start(session, request, elapsed)
        )
        stages.say_if_classes_are_unused(job, dataset)
        job, files = stages.finish(session, job.id, parent)
    if as_json:
        output.json_document({**job.model_dump(mode="json"), "files": files})
    else:
        output.fields({"job": job.id, "steps": job.progress.step, **findings_of(job), **files})
        show_classes(job)
    if seconds and job.progress.step == 1 != request.get("steps"):
        output.say("warning: Starting and scoring left time for one step. Give a longer --time.")
    return say_warnings(job)
