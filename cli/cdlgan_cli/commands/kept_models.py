"""`cdlgan models`."""

from typing import Annotated

import typer
from typer import Argument, Option

from cdlgan_cli.commands.options import (
    Checkpoint,
    Json,
    Out,
    completer,
    connect,
    destination,
    tell_deleted,
    tell_saved,
)

app = typer.Typer(help="Keep models by name, to use as model:NAME.", no_args_is_help=True)


def _bare(name: str) -> str:
    return name.removeprefix("model:")


_names = completer(lambda client: (model.name for model in client.models()))
Name = Annotated[str, Argument(metavar="NAME", help="The model's name.", autocompletion=_names)]


@app.command()
def add(
    name: Name,
    source: Annotated[
        str,
        Argument(metavar="PATH_OR_JOB", help="An export's folder, archive or generator, or a job."),
    ],
    checkpoint: Checkpoint = None,
    as_json: Json = False,
) -> None:
    """Upload an exported model, or keep a copy of a job's, which outlives the job."""
    from cdlgan_cli.commands.local_pictures import is_path
    from cdlgan_cli.display.progress import ProgressBar
    from cdlgan_cli.display.summaries import show_model

    with connect(needs_worker=True) as session:
        if not is_path(source, session.shape_of):
            model = session.keep_model(_bare(name), session.job_id(source), checkpoint)
        elif checkpoint:
            raise typer.BadParameter("A file holds one step. Leave --checkpoint out.")
        else:
            with ProgressBar() as bar:
                model = session.add_model(_bare(name), source, bar.transfer)
        if model.status != "ready":
            session.follow(model.job)
        show_model(session.model(model.name), as_json)


@app.command("list")
def list_models(as_json: Json = False) -> None:
    """List the kept models."""
    from rich.filesize import decimal

    from cdlgan_cli.display import output

    with connect() as session:
        output.table(
            session.models(),
            {
                "name": lambda model: model.name,
                "status": lambda model: model.status,
                "resolution": lambda model: model.resolution,
                "channels": lambda model: model.channels,
                "classes": lambda model: len(model.classes) or None,
                "step": lambda model: model.step,
                "size": lambda model: decimal(model.stored_bytes),
                "owner": lambda model: model.owner,
                "from": lambda model: model.origin or "upload",
            },
            as_json,
        )


@app.command()
def show(name: Name, as_json: Json = False) -> None:
    """Describe a model. The JSON also holds the spec that trained it."""
    from cdlgan_cli.display.summaries import show_model

    with connect() as session:
        show_model(session.model(_bare(name)), as_json)


@app.command()
def download(name: Name, out: Out = None, as_json: Json = False) -> None:
    """Save a model's generator, checked against its SHA-256."""
    path = destination(out, f"{_bare(name)}.safetensors")
    with connect() as session:
        tell_saved(session.download_model(_bare(name), path), as_json)


@app.command()
def delete(
    name: Name,
    force: Annotated[
        bool, Option("--force", help="Fail the unfinished jobs that need it.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Delete a model that no unfinished job needs."""
    with connect() as session:
        session.delete_model(_bare(name), force=force)
    tell_deleted("model", _bare(name), as_json)
