"""The `cdlgan` command."""

import re
import sys

import typer

from cdlgan.errors import CdlganError
from cdlgan_cli.commands import (
    admin,
    datasets,
    doctor,
    jobs,
    kept_models,
    models,
    projection,
    serving,
    studies,
    train,
    usage,
)

app = typer.Typer(
    help="Train image GANs. To see it work, run `cdlgan demo`.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    # Plain help takes half the time, and reads nothing that the user typed as markup.
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.add_typer(train.app)
app.add_typer(models.app)
app.add_typer(projection.app)
app.add_typer(serving.app)
app.add_typer(admin.app)
app.add_typer(doctor.app)
app.add_typer(usage.app)
app.add_typer(jobs.app, name="jobs")
app.add_typer(studies.app, name="study")
app.add_typer(datasets.app, name="datasets")
app.add_typer(kept_models.app, name="models")
app.add_typer(admin.keys, name="keys")
app.add_typer(admin.weights, name="weights")

# The service words a mend for those who call it over HTTP.
_COMMANDS_FOR_ROUTES = {
    r"GET /v1/jobs/(\S+)/artifacts": r"`cdlgan jobs artifacts \1`",
    r"GET /v1/jobs": "`cdlgan jobs list`",
    r"GET /v1/models": "`cdlgan models list`",
    r"GET /v1/studies": "`cdlgan study list`",
    r"POST /v1/datasets\?name=(\S+)&source=built-in": r"run `cdlgan datasets add \1`",
}


def routes_as_commands(message: str) -> str:
    for route, command in _COMMANDS_FOR_ROUTES.items():
        message = re.sub(route, command, message)
    return message


def main() -> None:
    try:
        sys.exit(app(prog_name="cdlgan", standalone_mode=False))
    except typer.TyperException as error:
        message, status = error.format_message(), error.exit_code
        if message.startswith("Usage:"):
            # A group without a command answers with its help.
            print(message, file=sys.stderr)
            sys.exit(status)
        if context := getattr(error, "ctx", None):
            message = f"{message.rstrip('.')}. See `{context.command_path} --help`."
    except CdlganError as error:
        message, status = routes_as_commands(str(error)), 1
    except OSError as error:
        place = error.filename2 or error.filename
        message, status = f"{place}: {error.strerror}." if place else str(error), 1

    from cdlgan_cli.display.output import say

    say(f"error: {' '.join(message.splitlines())}")
    sys.exit(status)
