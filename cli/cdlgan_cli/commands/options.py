"""What several commands take."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from cdlgan_cli.session import Session

Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on stdout.")]
JobId = Annotated[str, Argument(metavar="JOB", help="A job's id.")]
SpecFile = Annotated[str, Argument(metavar="SPEC", help="A JSON or YAML file, or - for stdin.")]
Wait = Annotated[bool, Option("--wait", help="Follow the job, and fail unless it succeeds.")]
Out = Annotated[Path | None, Option("--out", "-o", help="The file to write, or a folder for it.")]
Sets = Annotated[
    list[str] | None,
    Option("--set", metavar="FIELD=VALUE", help="Any field of the spec, as in model.width=32."),
]
Steps = Annotated[int | None, Option(min=1, help="How many generator updates.")]
Resolution = Annotated[
    int | None, Option(help="16, 32, 64, 128 or 256. By default it follows the pictures, up to 64.")
]


def connect(*, works: bool = False) -> "Session":
    from cdlgan_cli.session import Session

    return Session(works=works)


def destination(out: Path | None, usual_name: str) -> Path:
    name = Path(usual_name).name
    return out / name if out and out.is_dir() else out or Path(name)


def save_picture(png: bytes, path: Path, as_json: bool) -> None:
    from cdlgan.formats.files import write_whole

    write_whole(path, png)
    tell_saved(path, as_json)


def tell_saved(path: Path, as_json: bool) -> None:
    from cdlgan_cli import output

    if as_json:
        output.json_document({"file": str(path)})
    else:
        output.line(path)


def tell_deleted(what: str, name: str, as_json: bool) -> None:
    from cdlgan_cli import output

    if as_json:
        output.json_document({"deleted": name})
    else:
        output.line(f"Deleted {what} {name}.")
