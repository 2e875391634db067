"""`cdlgan study`."""

import sys
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from cdlgan.errors import CdlganError
from cdlgan_cli.commands.options import (
    IdempotencyKey,
    Json,
    Limit,
    Notes,
    Out,
    Owner,
    Sets,
    SpecFile,
    Tags,
    Wait,
    completer,
    connect,
    destination,
    extension,
    labels,
    save,
    tell_deleted,
)

if TYPE_CHECKING:
    from cdlgan_cli.commands.session import Session

app = typer.Typer(help="Run a matrix of training jobs, and compare them.", no_args_is_help=True)

_ids = completer(lambda client: (study.id for study in client.studies()))
StudyId = Annotated[str, Argument(metavar="STUDY", help="A study's id.", autocompletion=_ids)]


def _follow(session: "Session", id: str, as_json: bool) -> None:
    from cdlgan_cli.display.output import plain
    from cdlgan_cli.display.summaries import show_study

    study = session.follow_study(id)
    show_study(study, as_json)
    if study.status != "succeeded":
        raise CdlganError(f"Not every run of {id} succeeded: {plain(study.runs)}.")


@app.command()
def submit(
    spec: SpecFile,
    sets: Sets = None,
    name: Annotated[str | None, Option(help="What to call the study.")] = None,
    tags: Tags = None,
    notes: Notes = None,
    wait: Wait = False,
    idempotency_key: IdempotencyKey = None,
    as_json: Json = False,
) -> None:
    """Queue every run of a study, and print its id."""
    from cdlgan_cli.commands.overrides import read_spec
    from cdlgan_cli.display import output

    given = read_spec(spec, sets or ()) | labels(name, tags, notes)
    with connect(needs_worker=wait) as session:
        if isinstance(given.get("base"), dict):
            given["base"] = session.with_ids(given["base"])
        study = session.submit_study(given, idempotency_key)
        if not as_json:
            output.line(study.id)
        if wait:
            _follow(session, study.id, as_json)
        elif as_json:
            output.json_document(study)


@app.command("list")
def list_studies(
    owner: Owner = None,
    limit: Limit = 50,
    as_json: Json = False,
) -> None:
    """List studies, newest first."""
    from cdlgan_cli.display import output

    with connect() as session:
        output.table(
            islice(session.studies(owner=owner), limit or None),
            {
                "id": lambda study: study.id,
                "name": lambda study: study.name,
                "status": lambda study: study.status,
                "owner": lambda study: study.owner,
                "created": lambda study: study.created_at,
                "runs": lambda study: study.runs,
            },
            as_json,
        )


@app.command()
def show(study: StudyId, as_json: Json = False) -> None:
    """Describe a study, with its table so far."""
    from cdlgan_cli.display.summaries import show_study

    with connect() as session:
        show_study(session.study(study), as_json)


@app.command()
def wait(study: StudyId, as_json: Json = False) -> None:
    """Follow a study with a progress bar, and fail unless every run succeeds."""
    with connect(needs_worker=True) as session:
        _follow(session, study, as_json)


@app.command()
def resume(study: StudyId, wait: Wait = False, as_json: Json = False) -> None:
    """Go on with a study's paused runs."""
    from cdlgan_cli.display.summaries import show_study

    with connect(needs_worker=wait) as session:
        for run in session.study(study).jobs:
            if run.status == "paused":
                session.resume(run.id)
        if wait:
            _follow(session, study, as_json)
        else:
            show_study(session.study(study), as_json)


@app.command()
def table(
    study: StudyId,
    format: Annotated[
        Literal["md", "csv", "json"] | None, Option(help="By default md, or as --out ends.")
    ] = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Print or save the table as Markdown, CSV or JSON."""
    from cdlgan_cli.display import output

    implied = extension(out) if extension(out) in ("md", "csv", "json") else None
    chosen = format or implied or ("json" if as_json else "md")
    with connect() as session:
        found = session.study(study)
        for run in found.jobs:
            if run.collapsed:
                output.say(f"warning: {run.id} ({run.cell}, seed {run.seed}) has collapsed.")
        if chosen == "json" and not out:
            return output.json_document(found.table)
        text = session.study_table(study, chosen)
    if out:
        return save(text.encode(), destination(out, f"{study}.{chosen}"), as_json)
    sys.stdout.writelines(f"{output.plain(line)}\n" for line in text.splitlines())
    return None


@app.command()
def plot(
    study: StudyId,
    against: Annotated[Literal["steps", "time"], Option(help="The horizontal axis.")] = "steps",
    score: Annotated[str | None, Option(help="By default, the first.")] = None,
    cells: Annotated[str | None, Option(help="Only cells with this text in their names.")] = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Save a plot of a score against steps or training time.

    If --out ends in .json, it gets the plot's numbers.
    """
    with connect() as session:
        if out and extension(out) == "json":
            curves = session.study_curves(study, against, score, cells)
            return save(curves.model_dump_json().encode(), destination(out, ""), as_json)
        png = session.study_plot(study, against, score, cells)
    return save(png, destination(out, f"{study}-{against}.png"), as_json)


@app.command()
def cancel(study: StudyId, as_json: Json = False) -> None:
    """End a study's unfinished runs for good. The others stay."""
    from cdlgan_cli.display.summaries import show_study

    with connect() as session:
        show_study(session.cancel_study(study), as_json)


@app.command()
def delete(
    study: StudyId,
    force: Annotated[
        bool, Option("--force", help="Fail the unfinished jobs that need its models.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Delete a study that is not running, with all its jobs and their files."""
    with connect() as session:
        session.delete_study(study, force=force)
    tell_deleted("study", study, as_json)
