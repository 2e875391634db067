"""Commands that run servers."""

from typing import Annotated

import typer

DEFAULT_PORT = 8000

app = typer.Typer()

Port = Annotated[int, typer.Option(min=0, max=65535, help="The API's port. 0 takes a free one.")]


@app.command()
def up(
    port: Port = DEFAULT_PORT,
    workers: Annotated[int, typer.Option(min=0, max=64, help="How many workers to start.")] = 1,
) -> None:
    """Run the API and workers on this machine, until Ctrl-C, and print a link to the web page."""
    from cdlgan_cli.local import servers

    servers.run_up(port, workers)


@app.command()
def api(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Port = DEFAULT_PORT,
) -> None:
    """Run the API alone."""
    from cdlgan_cli.local import servers

    servers.run_api(host, port)


@app.command()
def worker(
    check: Annotated[
        bool, typer.Option("--check", help="Only check that this machine's worker is alive.")
    ] = False,
    exit_when_idle: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Exit, with status 0, after so long with no job."),
    ] = None,
) -> None:
    """Run one worker. On SIGTERM or Ctrl-C it checkpoints its jobs and hands them back."""
    from cdlgan_cli.local import servers

    if exit_when_idle is not None and not exit_when_idle >= 0:
        raise typer.BadParameter("Give 0 or more seconds.", param_hint="--exit-when-idle")
    if check:
        servers.check_worker()
    else:
        servers.run_worker(exit_when_idle)


@app.command()
def migrate() -> None:
    """Bring the database to the current schema."""
    from cdlgan_cli.local import servers

    servers.run_migrate()
