"""Keys, pretrained weights, and the state of the service."""

import re
from typing import Annotated

import typer
from typer import Argument, Option

from cdlgan.errors import CdlganError
from cdlgan_cli.commands.options import Json, connect, tell_deleted

app = typer.Typer()
keys = typer.Typer(help="Make, list, cap and revoke keys.", no_args_is_help=True)
weights = typer.Typer(help="The pretrained weights that the defaults use.", no_args_is_help=True)

KeyName = Annotated[str, Argument(metavar="NAME", help="Recorded as the owner of what it sends.")]


@app.command()
def status(as_json: Json = False) -> None:
    """Check the service and your key. Fails if the service is not ready."""
    from cdlgan_cli.client import Client
    from cdlgan_cli.display import output

    # Not a session, which would start a service in order to report on it.
    with Client(retry_seconds=0) as client:
        readiness, url = client.readiness(), client.connection.locate().url
        key = client.me() if readiness.checks.get("database") == "up" else None
    if as_json:
        output.json_document({"url": url, **readiness.model_dump(), "key": key})
    else:
        owner = key and f"{key.name} ({key.role})"
        output.fields({"url": url, "status": readiness.status, **readiness.checks, "key": owner})
    if readiness.status == "unavailable":
        down = ", ".join(name for name, state in readiness.checks.items() if state == "down")
        raise CdlganError(f"Out of reach, or full: {down}. The service's log has the cause.")


@app.command()
def workers(as_json: Json = False) -> None:
    """List the workers, with their plug-ins and what each is running."""
    from cdlgan_cli.display import output

    with connect() as session:
        output.table(
            session.workers(),
            {
                "name": lambda worker: worker.name,
                "cores": lambda worker: worker.cores,
                "gpus": lambda worker: "mps" if worker.mps else len(worker.gpus),
                "draining": lambda worker: worker.draining,
                "started": lambda worker: worker.started_at,
                "jobs": lambda worker: [lease.job_id for lease in worker.leases],
                "plugins": lambda worker: [f"{k} ({v})" for k, v in worker.plugins.items()],
                "trouble": lambda worker: worker.trouble,
            },
            as_json,
        )


@app.command()
def metrics() -> None:
    """Print the service's gauges, as Prometheus reads them."""
    from cdlgan_cli.display import output

    with connect() as session:
        for text in session.prometheus().splitlines():
            output.line(text)


@app.command()
def token(as_json: Json = False) -> None:
    """Print the first admin key of this machine's service."""
    from cdlgan_cli.display import output
    from cdlgan_store.keys import first_admin_token
    from cdlgan_store.settings import Settings

    settings = Settings.load()
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    key = first_admin_token(settings)
    output.result(key, {"token": key}, as_json)


@weights.command()
def fetch(as_json: Json = False) -> None:
    """Download and check them, so that this machine can train and score offline."""
    from cdlgan.runtime.weights import PINNED, fetch
    from cdlgan_cli.display import output

    files = {name: {**each._asdict(), "file": str(fetch(name))} for name, each in PINNED.items()}
    return output.json_document(files) if as_json else output.fields(files)


@keys.command()
def create(
    name: KeyName,
    role: Annotated[str, Option(help="read, write or admin.")] = "write",
    as_json: Json = False,
) -> None:
    """Make a key, and print it. It is shown only this once."""
    from cdlgan_cli.display import output

    with connect() as session:
        key = session.create_key(name, role)
    output.result(key.token, key, as_json)


@keys.command("list")
def list_keys(as_json: Json = False) -> None:
    """List the named keys."""
    from cdlgan_cli.display import output

    with connect() as session:
        output.table(
            session.keys(),
            {
                "name": lambda key: key.name,
                "role": lambda key: key.role,
                "created": lambda key: key.created_at,
            },
            as_json,
        )


def _cap(name: str, text: str) -> int | None:
    if text.strip().lower() == "none":
        return None
    powers = ["b", "kb", "mb", "gb", "tb", "pb"]
    units = "|".join(powers) if name == "max_bytes" else ""
    if not (found := re.fullmatch(rf"(-?[0-9]{{1,18}}(?:\.[0-9]+)?) ?({units})?", text.lower())):
        raise typer.BadParameter(f"'{text}' is no cap. Give a number, a size like 500GB, or none")
    return round(float(found[1]) * float(1000 ** powers.index(found[2] or "b")))


@keys.command()
def cap(
    name: KeyName,
    max_priority: Annotated[str | None, Option(help="The highest that it may ask for.")] = None,
    max_devices: Annotated[str | None, Option(help="The most that it may use at once.")] = None,
    max_bytes: Annotated[str | None, Option(help="What it may store, such as 500GB.")] = None,
    as_json: Json = False,
) -> None:
    """Cap what a key may use. The value `none` lifts a cap."""
    from cdlgan_cli.display import output
    from cdlgan_cli.display.summaries import show_usage

    given = {"max_priority": max_priority, "max_devices": max_devices, "max_bytes": max_bytes}
    caps = {cap: _cap(cap, text) for cap, text in given.items() if text is not None}
    with connect() as session:
        usage = session.cap(name, **caps)
    return output.json_document(usage) if as_json else show_usage([usage], as_json)


@keys.command()
def revoke(name: KeyName, as_json: Json = False) -> None:
    """End a key at once. What it sent stays."""
    with connect() as session:
        session.revoke_key(name)
    tell_deleted("key", name, as_json)
