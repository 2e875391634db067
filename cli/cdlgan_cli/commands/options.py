"""What several commands take, and where they save."""

from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from cdlgan.errors import CdlganError
from cdlgan_cli.commands.durations import seconds_in

if TYPE_CHECKING:
    from cdlgan_cli.client import Client
    from cdlgan_cli.commands.session import Session

_MOST_COMPLETIONS = 50


def completer(names: "Callable[[Client], Iterable[str]]") -> Callable[[], list[str]]:
    """Asks a service that is running. The Tab key never starts one."""

    def complete() -> list[str]:
        from cdlgan_cli.client import Client

        try:
            with Client(retry_seconds=0) as client:
                return list(islice(names(client), _MOST_COMPLETIONS))
        except CdlganError:
            return []

    return complete


def out_option(help: str) -> object:
    return Option("--out", "-o", metavar="PATH", help=help)


def time_option(help: str) -> object:
    return Option("--time", parser=seconds_in, metavar="DURATION", help=help)


job_ids = completer(lambda client: (job.id for job in client.jobs()))

Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on stdout.")]
JobId = Annotated[
    str,
    Argument(metavar="JOB", help="A job's name, or the start of its id.", autocompletion=job_ids),
]
ModelId = Annotated[
    str, Argument(metavar="JOB", help="A training job, or model:NAME.", autocompletion=job_ids)
]
Checkpoint = Annotated[
    str | None,
    Option(help="latest, best, or a step. By default the latest, unless one is clearly better."),
]
Name = Annotated[str | None, Option(help="What to call the job.")]
Tags = Annotated[list[str] | None, Option("--tag", help="A tag to give. It can be repeated.")]
Notes = Annotated[str | None, Option(help="Any text to keep with it.")]
SpecFile = Annotated[str, Argument(metavar="SPEC", help="A JSON or YAML file, or - for stdin.")]
Wait = Annotated[bool, Option("--wait", help="Follow it, and fail unless it succeeds.")]
DryRun = Annotated[bool, Option("--dry-run", help="Print the whole spec, and run nothing.")]
IdempotencyKey = Annotated[
    str | None, Option(help="Sent again with the same key, the spec is not queued twice.")
]
# Text, since a Path would lose the slash that marks a folder.
Out = Annotated[str | None, out_option("The file to write, or a folder/ for it.")]
Sets = Annotated[
    list[str] | None,
    Option("--set", metavar="FIELD=VALUE", help="Any field of the spec. It can be repeated."),
]
Owner = Annotated[str | None, Option(help="The name of the key that sent them.")]
Limit = Annotated[int, Option(min=0, help="The most to list. 0 lists all.")]
Resolution = Annotated[
    int | None,
    Option(help="16, 32, 64, 128, 256 or 512. By default it follows the pictures, up to 64."),
]


def labels(name: Name, tags: Tags, notes: Notes) -> dict[str, Any]:
    given = {"name": name, "tags": tags or None, "notes": notes}
    return {key: value for key, value in given.items() if value is not None}


def connect(*, needs_worker: bool = False) -> "Session":
    from cdlgan_cli.commands.session import Session

    return Session(needs_worker=needs_worker)


def _is_folder(out: str) -> bool:
    return out.endswith("/") or Path(out).is_dir()


def extension(out: str | None) -> str:
    """Of the file that `out` names, in lower case and with no dot."""
    return Path(out).suffix.lower().removeprefix(".") if out and not _is_folder(out) else ""


def destination(out: str | None, usual_name: str) -> Path:
    return Path(out) if out and not _is_folder(out) else Path(out or "", Path(usual_name).name)


def require_empty(out: str) -> None:
    """For a command that makes a whole folder, which must not mix with the user's own files."""
    if Path(out).exists() and any(Path(out).iterdir()):
        raise CdlganError(f"{out} is not empty. Give --out a new folder.")


def save(content: bytes, path: Path, as_json: bool) -> None:
    from cdlgan.formats.files import write_whole

    write_whole(path, content)
    tell_saved(path, as_json)


def tell_saved(path: Path, as_json: bool) -> None:
    from cdlgan_cli.display import output

    output.result(path, {"file": str(path)}, as_json)


def tell_deleted(what: str, name: str, as_json: bool) -> None:
    from cdlgan_cli.display import output

    output.result(f"Deleted {what} {name}.", {"deleted": name}, as_json)
