"""Commands that go all the way from pictures to a model."""

import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from cdlgan.errors import CdlganError
from cdlgan_cli.commands.durations import seconds_in
from cdlgan_cli.commands.options import Json, Resolution, Sets, connect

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
        float | None,
        Option(
            "--time",
            parser=seconds_in,
            metavar="DURATION",
            help="Fit the whole run to this time, such as 90s, 30m, 8h or 1h30m.",
        ),
    ] = None,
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
    began = time.monotonic()
    from cdlgan.specs import validate
    from cdlgan.specs.imports import ImportOptions
    from cdlgan_cli import training
    from cdlgan_cli.client.uploads import Upload
    from cdlgan_cli.commands.overrides import overridden, stated
    from cdlgan_cli.display import output
    from cdlgan_cli.display.summaries import say_warnings, scores_of
    from cdlgan_cli.session import printed_if_stopped

    # Mistakes are told before the upload, not after it.
    path = Path(source) if source and (Path(source).exists() or "/" in source) else None
    upload = Upload(path) if path else None
    parent = training.output_parent(path, out)
    options = validate(ImportOptions, stated(resolution=resolution))
    given = overridden(stated(kind="train", steps=steps, method=method), sets or ())
    if seconds and "steps" in given:
        raise typer.BadParameter("--time decides the steps. Give one or the other.")
    reference = training.checked(given, "pictures" if path else source).dataset

    with printed_if_stopped(as_json), connect(works=True) as session:
        if path and upload:
            dataset = training.uploaded(session, path, upload, options)
        else:
            dataset = training.named(session, reference)
        if resolution not in (None, dataset.resolution):
            raise CdlganError(
                f"'{dataset.name}' is stored at {dataset.resolution} px. "
                "Leave --resolution out, or give the path of the pictures."
            )
        given["dataset"] = dataset.name if path else reference
        job, files = training.trained(
            session, given, dataset, parent, fresh=fresh, seconds=seconds, began=began
        )
    if as_json:
        output.json_document({**job.model_dump(mode="json"), "files": files})
    else:
        output.fields({"job": job.id, "scores": scores_of(job), **files})
    say_warnings(job)
