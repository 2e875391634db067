"""`cdlgan jobs`."""

import time
from functools import partial
from itertools import groupby, islice
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from cdlgan_cli.commands import selection
from cdlgan_cli.commands.options import (
    JobId,
    Json,
    Limit,
    Out,
    Owner,
    Tags,
    Wait,
    connect,
    destination,
    labels,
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
    status: selection.Status = None,
    kind: selection.Kind = None,
    owner: Owner = None,
    dataset: selection.Dataset = None,
    parent: selection.Parent = None,
    study: selection.Study = None,
    method: selection.Method = None,
    tag: selection.Tag = None,
    search: selection.Search = None,
    since: selection.Since = None,
    until: selection.Until = None,
    sort: Annotated[
        Literal["newest", "oldest", "score", "longest"],
        Option(help="By score, the best come first. longest goes by running time."),
    ] = "newest",
    score_kind: Annotated[
        str | None, Option(help="Only scores of this kind, which compare.")
    ] = None,
    limit: Limit = 50,
    as_json: Json = False,
) -> None:
    """List jobs, or search for some."""
    from cdlgan_cli.display import output
    from cdlgan_cli.display.summaries import show_jobs

    with connect() as session:
        filters = selection.filters_in(locals(), session)
        found = session.jobs(**filters, sort=sort, score_kind=score_kind)
        jobs = list(islice(found, limit or None))
    if sort != "score" or as_json or not jobs:
        return show_jobs(jobs, as_json)
    for ranked, group in groupby(jobs, lambda job: job.score and job.score.kind):
        output.line(f"Ranked among --score-kind {ranked}:" if ranked else "With no score:")
        show_jobs(group, as_json)
    return None


@app.command()
def label(
    job: JobId,
    name: Annotated[str | None, Option(help="Its new name. An empty one clears it.")] = None,
    tags: Tags = None,
    untag: Annotated[list[str] | None, Option(help="A tag to take away.")] = None,
    notes: Annotated[str | None, Option(help="Its new notes, or empty for none.")] = None,
    as_json: Json = False,
) -> None:
    """Change a job's name, tags or notes."""
    from cdlgan_cli.display.summaries import show_job

    changes = {key: text or None for key, text in labels(name, None, notes).items()}
    with connect() as session:
        job = session.job_id(job)
        if tags or untag:
            held = [*session.job(job).tags, *(tags or ())]
            changes["tags"] = [tag for tag in held if tag not in (untag or ())]
        show_job(session.label(job, **changes), as_json)


@app.command()
def show(job: JobId, as_json: Json = False) -> None:
    """Describe a job. The JSON also holds its whole spec."""
    from cdlgan_cli.display import output
    from cdlgan_cli.display.summaries import scores_of, show_job

    with connect() as session:
        job = session.job_id(job)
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
        job = session.job_id(job)
        show_job(session.follow(job), as_json)


@app.command()
def pause(job: JobId, as_json: Json = False) -> None:
    """Have a training job take a checkpoint and free its device."""
    from cdlgan_cli.display.summaries import show_job

    with connect() as session:
        job = session.job_id(job)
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
        job = session.job_id(job)
        resumed = session.resume(job, steps, seconds)
        show_job(session.follow(job) if wait else resumed, as_json)


@app.command()
def cancel(
    job: selection.OneJob = None,
    status: selection.Status = None,
    kind: selection.Kind = None,
    owner: Owner = None,
    dataset: selection.Dataset = None,
    parent: selection.Parent = None,
    study: selection.Study = None,
    method: selection.Method = None,
    tag: selection.Tag = None,
    search: selection.Search = None,
    since: selection.Since = None,
    until: selection.Until = None,
    yes: selection.Yes = False,
    as_json: Json = False,
) -> None:
    """End a job for good, or all that pass the filters. Their files stay."""
    from cdlgan_cli.display.summaries import show_job

    with connect() as session:
        filters = selection.filters_in(locals(), session)
        if selection.is_one_job(job, filters):
            return show_job(session.cancel(session.job_id(str(job))), as_json)
        over = ("succeeded", "failed", "cancelled")
        return selection.change_all(
            session, filters, "cancel", session.cancel, spared=over, yes=yes, as_json=as_json
        )


@app.command()
def delete(
    job: selection.OneJob = None,
    status: selection.Status = None,
    kind: selection.Kind = None,
    owner: Owner = None,
    dataset: selection.Dataset = None,
    parent: selection.Parent = None,
    study: selection.Study = None,
    method: selection.Method = None,
    tag: selection.Tag = None,
    search: selection.Search = None,
    since: selection.Since = None,
    until: selection.Until = None,
    force: Annotated[
        bool, Option("--force", help="Fail the unfinished jobs that need its model.")
    ] = False,
    yes: selection.Yes = False,
    as_json: Json = False,
) -> None:
    """Delete a job that is not running, or all that pass the filters, with their files."""
    with connect() as session:
        filters = selection.filters_in(locals(), session)
        remove = partial(session.delete_job, force=force)
        if selection.is_one_job(job, filters):
            remove(id := session.job_id(str(job)))
            return tell_deleted("job", id, as_json)
        return selection.change_all(
            session, filters, "delete", remove, spared=["running"], yes=yes, as_json=as_json
        )


@app.command()
def logs(job: JobId, follow: Follow = False, as_json: Json = False) -> None:
    """Print a job's log."""
    from cdlgan_cli.display import output
    from cdlgan_store.jobs.states import UNFINISHED

    with connect(needs_worker=follow) as session:
        job = session.job_id(job)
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
        job = session.job_id(job)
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
        job = session.job_id(job)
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
    role: Annotated[
        str | None, Option(help="checkpoint, grid, model, nearest, samples or export.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List a job's files."""
    from rich.filesize import decimal

    from cdlgan_cli.display import output

    with connect() as session:
        job = session.job_id(job)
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
        str | None,
        Argument(metavar="[NAME]", help="By default, the preferred model or the samples."),
    ] = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Save one of a job's files, checked against its SHA-256."""
    from cdlgan.formats.checkpoint import MODEL_FILE, checkpoint_file

    with connect() as session:
        found = session.job(session.job_id(job))
        result = found.result or next(reversed(found.stages), {})
        if (better := not name and result.get("preferred")) and session.key.role == "read":
            # Such a key can make no export. The checkpoint holds the same model.
            name = checkpoint_file(better["step"])
        if name or not better:
            name = name or result.get("artifact", MODEL_FILE)
            path = destination(out, f"{found.id}-{name}")
            return tell_saved(session.fetch(found.id, name, path), as_json)
    # The job's own model is the last step's.
    with connect(needs_worker=True) as session:
        path = destination(out, f"{found.id}-{MODEL_FILE}")
        return tell_saved(session.fetch_model(found.id, better["step"], path), as_json)


@app.command()
def grid(
    job: JobId,
    thumbnail: Annotated[bool, Option("--thumbnail", help="A small WebP of a corner.")] = False,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Save a job's newest grid of samples, while it runs too."""
    with connect() as session:
        job = session.job_id(job)
        if thumbnail:
            save(session.thumbnail(job), destination(out, f"{job}-thumbnail.webp"), as_json)
        else:
            save(session.latest_grid(job), destination(out, f"{job}-grid.png"), as_json)
