"""`cdlgan datasets`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from cdlgan_cli.commands.options import (
    Json,
    Out,
    Resolution,
    completer,
    connect,
    destination,
    save,
    tell_deleted,
)

app = typer.Typer(help="Add, view and delete datasets.", no_args_is_help=True)

_names = completer(lambda client: (dataset.name for dataset in client.datasets()))
Name = Annotated[str, Argument(metavar="NAME", help="The dataset's name.", autocompletion=_names)]


@app.command()
def add(
    name: Name,
    source: Annotated[
        str | None,
        Argument(
            metavar="[PATH]",
            help="A folder, archive or file, or s3://bucket/prefix. None for a built-in dataset.",
        ),
    ] = None,
    base: Annotated[
        str | None,
        Option(help="A dataset whose images the new one holds too.", autocompletion=_names),
    ] = None,
    resolution: Resolution = None,
    fit: Annotated[str | None, Option(help="How to make a picture square: crop or pad.")] = None,
    crop: Annotated[int | None, Option(help="Keep a centre square of this many pixels.")] = None,
    split: Annotated[str | None, Option(help="train, test, validation or all.")] = None,
    subset: Annotated[int | None, Option(help="Keep this many images, drawn at random.")] = None,
    seed: Annotated[int | None, Option(help="Decides which images the subset holds.")] = None,
    background: Annotated[
        str | None, Option(help="Behind transparent parts: a colour's name or six hex digits.")
    ] = None,
    classes_from: Annotated[str | None, Option(help="auto, folders or none.")] = None,
    label_table: Annotated[
        str | None, Option(help="The file in the source that holds the labels.")
    ] = None,
    label_column: Annotated[str | None, Option(help="The column that holds the labels.")] = None,
    keep_masks: Annotated[bool, Option("--keep-masks", help="Take masks as pictures too.")] = False,
    pages: Annotated[str | None, Option(help="Which pages of a TIFF: first or all.")] = None,
    black_level: Annotated[
        float | None, Option(help="The value that is black, where values are not 8-bit.")
    ] = None,
    white_level: Annotated[
        float | None, Option(help="The one that is white, such as 4095.")
    ] = None,
    axes: Annotated[str | None, Option(help="An array's axes, such as NHW, HWN or NCHW.")] = None,
    as_json: Json = False,
) -> None:
    """Upload pictures, and wait until they are imported."""
    from cdlgan.specs import validate
    from cdlgan.specs.imports import ImportOptions
    from cdlgan_cli.client.uploads import Upload
    from cdlgan_cli.commands.overrides import without_none
    from cdlgan_cli.display.summaries import show_dataset

    given = without_none(
        resolution=resolution,
        fit=fit,
        crop=crop,
        split=split,
        subset=subset,
        seed=seed,
        background=background,
        classes_from=classes_from,
        label_table=label_table,
        label_column=label_column,
        keep_masks=keep_masks,
        pages=pages,
        black_level=black_level,
        white_level=white_level,
        axes=axes,
    )
    options = validate(ImportOptions, given)
    if source == "":
        raise typer.BadParameter("The path is empty.")
    upload = Upload(Path(source)) if source and not source.startswith("s3://") else None
    with connect(needs_worker=True) as session:
        if upload:
            dataset = session.send(name, upload, options, base)
        else:
            dataset = session.import_dataset(name, source or "built-in", options, base=base)
        assert dataset.job
        session.follow(dataset.job)
        show_dataset(session.dataset(dataset.name), as_json)


@app.command("list")
def list_datasets(as_json: Json = False) -> None:
    """List datasets, the built-in ones among them."""
    from rich.filesize import decimal

    from cdlgan_cli.display import output

    with connect() as session:
        output.table(
            session.datasets(),
            {
                "name": lambda dataset: dataset.name,
                "status": lambda dataset: dataset.status,
                "images": lambda dataset: dataset.images,
                "resolution": lambda dataset: dataset.resolution,
                "channels": lambda dataset: dataset.channels,
                "classes": lambda dataset: len(dataset.classes) or None,
                "size": lambda dataset: decimal(dataset.stored_bytes),
                "owner": lambda dataset: dataset.owner,
            },
            as_json,
        )


@app.command()
def show(name: Name, as_json: Json = False) -> None:
    """Describe a dataset, with the files that its import skipped."""
    from cdlgan_cli.display.summaries import show_dataset

    with connect() as session:
        show_dataset(session.dataset(name), as_json)


@app.command()
def preview(name: Name, out: Out = None, as_json: Json = False) -> None:
    """Save a grid of the images as the model will see them."""
    with connect() as session:
        save(session.preview(name), destination(out, f"{name}-preview.png"), as_json)


@app.command()
def image(
    name: Name,
    index: Annotated[int, Argument(metavar="INDEX", min=0, help="From 0.")],
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Save one image, exactly as stored."""
    with connect() as session:
        save(session.image(name, index), destination(out, f"{name}-{index}.png"), as_json)


@app.command()
def delete(
    name: Name,
    force: Annotated[
        bool, Option("--force", help="Fail the unfinished jobs that need it.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only tell what depends on it.")] = False,
    as_json: Json = False,
) -> None:
    """Delete a dataset that no unfinished job needs."""
    from cdlgan_cli.display import output

    with connect() as session:
        if dry_run:
            found = session.dependents(name)
            text = (
                f"{found.unfinished:,} unfinished job(s) need it, and {found.trained:,} finished "
                "one(s) could not be trained further without it."
            )
            return output.result(text, found, as_json)
        session.delete_dataset(name, force=force)
    return tell_deleted("dataset", name, as_json)
