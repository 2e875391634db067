"""What owners use, and making room."""

from typing import Annotated

import typer
from typer import Option

from cdlgan_cli.commands.durations import age_in
from cdlgan_cli.commands.options import Json, Owner, connect

app = typer.Typer()


@app.command()
def usage(as_json: Json = False) -> None:
    """List each owner's device-hours, stored bytes and caps."""
    from cdlgan_cli.display.summaries import show_usage

    with connect() as session:
        show_usage(session.usage(), as_json)


@app.command()
def prune(
    older_than: Annotated[
        float,
        Option(parser=age_in, metavar="AGE", help="Of jobs that ended so long ago, such as 30d."),
    ],
    owner: Owner = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list what would go.")] = False,
    as_json: Json = False,
) -> None:
    """Remove old jobs' intermediate checkpoints and sample files. Models stay."""
    from rich.filesize import decimal

    from cdlgan_cli.display import output

    with connect() as session:
        done = session.prune(older_than, owner=owner, dry_run=dry_run)
    if as_json:
        return output.json_document(done)
    output.table(
        done.jobs,
        {
            "id": lambda job: job.id,
            "owner": lambda job: job.owner,
            "files": lambda job: len(job.files),
            "size": lambda job: decimal(job.freed_bytes),
            "title": lambda job: job.title,
        },
        as_json=False,
    )
    verb = "Would remove" if dry_run else "Removed"
    return output.say(f"{verb} {done.files:,} file(s), {decimal(done.freed_bytes)}.")
