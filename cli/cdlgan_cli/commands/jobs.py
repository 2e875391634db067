"""`cdlgan jobs`."""

import time
from itertools import islice
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from cdlgan_cli.commands.options import (
    JobId,
    Json,
    Limit,
    Out,
    Owner,
    Wait,
    connect,
    destination,
    out_option,
    save,
    tell_deleted,
    tell_saved,
    time_option,
)

app = typer.Typer(help="Find, follow and control jobs, and get their files.", no_args_is_help=True)

Follow = Annotated[
    bool, Option("--follow", "-f", help="Go on until the job is over. JSON is one object a line.")
]


@app.command("list")
def list_jobs(
    status: Annotated[str | None, Option(help="Such as queued, running or failed.")] = None,
    kind: Annotated[str | None, Option(help="train, sample, export, evaluate or import.")] = None,
    owner: Owner = None,
    dataset: Annotated[str | None, Option(help="The dataset that they read.")] = None,
    parent: Annotated[str | None, Option(help="The job whose model they use.")] = None,
    study: Annotated[str | None, Option(help="The study that they are runs of.")] = None,
    limit: Limit = 50,
    as_json: Json = False,
) -> None:
    """List jobs, newest first."""
    from cdlgan_cli.display import output
    from cdlgan_cli.display.summaries import basis_of, status_of, steps_of, subject_of

    with connect() as session:
        found = session.jobs(
            status=status, kind=kind, owner=owner, dataset=dataset, parent=parent, study=study
        )
        output.table(
            islice(found, limit or None),
            {
                "id": lambda job: job.id,
                "kind": lambda job: job.kind,
                "status": status_of,
                "on": subject_of,
                "progress": steps_of,
                "owner": lambda job: job.owner,
                "created": lambda job: job.created_at,
                "scores": lambda job: (job.result or {}).get("scores"),
                "scored": basis_of,
            },
            as_json,
        )


@app.command()
def show(job: JobId, as_json: Json = False) -> None:
    """Describe a job. The JSON also holds its whole spec."""
    from cdlgan_cli.display import output
    from cdlgan_cli.display.summaries import scores_of, show_job

    with connect() as session:
        found = session.job(job)
    show_job(found, as_json)
    for stage in () if as_json else found.stages:
        if stage != found.result:
            scores = scores_of(found.model_copy(update={"result": stage})) or "no scores"
            output.line(f"Finished earlier at step {stage['step']}: {scores}")


@app.command()
def wait(job: JobId, as_json: Json = False) -> None:
    """Follow a job with a progress bar, and fail unless it succeeds."""
    from cdlgan_cli.commands.session import printed_if_stopped
    from cdlgan_cli.display.summaries import show_job

    with printed_if_stopped(as_json), connect(needs_worker=True) as session:
        show_job(session.follow(job), as_json)


@app.command()
def pause(job: JobId, as_json: Json = False) -> None:
    """Have a training job take a checkpoint and free its device."""
    from cdlgan_cli.display.summaries import show_job

    with connect() as session:
        show_job(session.pause(job), as_json)


@app.command()
def resume(
    job: JobId,
    steps: Annotated[
        int | None, Option(min=1, help="A new total: to train further, or to end sooner.")
    ] = None,
    seconds: Annotated[
        float | None, time_option("A new total of running time, such as 8h, with that so far.")
    ] = None,
    wait: Wait = False,
    as_json: Json = False,
) -> None:
    """Go on with a paused or failed job, or train further."""
    from cdlgan_cli.commands.session import printed_if_stopped
    from cdlgan_cli.display.summaries import show_job

    with printed_if_stopped(as_json), connect(needs_worker=wait) as session:
        resumed = session.resume(job, steps, seconds)
        show_job(session.follow(job) if wait else resumed, as_json)


@app.command()
def cancel(job: JobId, as_json: Json = False) -> None:
    """End a job for good. Its files stay."""
    from cdlgan_cli.display.summaries import show_job

    with connect() as session:
        show_job(session.cancel(job), as_json)


@app.command()
def delete(
    job: JobId,
    force: Annotated[
        bool, Option("--force", help="Fail the unfinished jobs that need its model.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Delete a job that is not running, with all its files."""
    with connect() as session:
        session.delete_job(job, force=force)
    tell_deleted("job", job, as_json)


@app.command()
def logs(job: JobId, follow: Follow = False, as_json: Json = False) -> None:
    """Print a job's log."""
    from cdlgan_cli.display import output
    from cdlgan_store.jobs.states import UNFINISHED

    with connect(needs_worker=follow) as session:
        if as_json and not follow:
            return output.json_document(list(session.logs(job)))
        last = None
        while True:
            # The status is read first, so that the lines after it are the last.
            is_last = not follow or session.job(job).status not in UNFINISHED
            for entry in session.logs(job, after=last):
                last = entry.id
                if as_json:
                    output.json_document(entry, indent=None)
                else:
                    output.line(entry.time, f"{entry.attempt}.{entry.node}", entry.message)
            if is_last:
                return None
            time.sleep(1)


@app.command()
def events(job: JobId, follow: Follow = False, as_json: Json = False) -> None:
    """Print a job's changes of status, warnings, scores and files."""
    from cdlgan_cli.display import output

    with connect(needs_worker=follow) as session:
        if as_json and not follow:
            return output.json_document(list(session.events(job)))
        for event in session.stream_events(job) if follow else session.events(job):
            if as_json:
                output.json_document(event, indent=None)
            else:
                output.line(event.time, event.type, event.data)
        return None


@app.command()
def metrics(
    job: JobId,
    points: Annotated[int | None, Option(help="Thin the whole run to this many.")] = None,
    format: Annotated[
        Literal["csv", "tensorboard"] | None,
        Option(help="Save them all as a file. By default csv, if there is an --out."),
    ] = None,
    out: Annotated[
        str | None,
        out_option("The CSV file or a folder/ for it, or TensorBoard's log folder."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Print a job's losses and scores by step, or save them as CSV or for TensorBoard."""
    from cdlgan_api.schemas import MetricPoint
    from cdlgan_cli.display import output
    from cdlgan_cli.display.summaries import basis_of

    def value(name: str) -> "output.Cell[MetricPoint]":
        return lambda point: point.values.get(name)

    if points and (format or out):
        raise typer.BadParameter("A file holds every point. Leave --points out.")
    with connect() as session:
        if format == "tensorboard":
            # TensorBoard takes each folder for a run, and reads only files with such a name.
            path = destination(f"{out or '.'}/", job) / "events.out.tfevents.cdlgan"
            tell_saved(session.download_metrics(job, path, "tfevents"), as_json)
        elif format or out:
            path = destination(out, f"{job}-metrics.csv")
            tell_saved(session.download_metrics(job, path), as_json)
        else:
            found = list(session.metrics(job, points))
            columns = {name: value(name) for point in found for name in point.values}
            output.table(found, {"step": lambda point: point.step, **columns}, as_json)
        # A job that is still running has no result to tell it.
        if scored := next((event for event in session.events(job) if event.type == "scored"), None):
            output.say(f"Scored {basis_of(session.job(job), scored.data['report'])}.")


@app.command()
def artifacts(
    job: JobId,
    role: Annotated[str | None, Option(help="checkpoint, grid, model, samples or export.")] = None,
    as_json: Json = False,
) -> None:
    """List a job's files."""
    from rich.filesize import decimal

    from cdlgan_cli.display import output

    with connect() as session:
        output.table(
            session.artifacts(job, role),
            {
                "name": lambda file: file.name,
                "role": lambda file: f"best {file.role}" if file.best else file.role,
                "step": lambda file: file.step,
                "size": lambda file: decimal(file.size),
            },
            as_json,
        )


@app.command()
def download(
    job: JobId,
    name: Annotated[
        str | None, Argument(metavar="[NAME]", help="By default, the model or the samples.")
    ] = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Save one of a job's files, checked against its SHA-256."""
    from cdlgan.formats.checkpoint import MODEL_FILE

    with connect() as session:
        name = name or (session.job(job).result or {}).get("artifact", MODEL_FILE)
        tell_saved(session.fetch(job, name, destination(out, f"{job}-{name}")), as_json)


@app.command()
def grid(job: JobId, out: Out = None, as_json: Json = False) -> None:
    """Save a job's newest grid of samples, while it runs too."""
    with connect() as session:
        save(session.latest_grid(job), destination(out, f"{job}-grid.png"), as_json)
