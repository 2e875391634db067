"""Prints the command reference: `python scripts/cli_reference.py > docs/commands.md`."""

from collections.abc import Iterator
from typing import Any

from typer import Context
from typer.main import get_command

from cdlgan_cli.main import app

HEAD = """# Command reference

[cli.md](cli.md) tells how commands find the service, and gives their output and exit codes.
`cdlgan COMMAND --help` shows the same as this page, which `scripts/cli_reference.py` writes from
the commands.
"""


def commands(group: Any = None, path: str = "") -> Iterator[tuple[str, Any]]:
    for name, command in (group or get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{path}{name} ")
        else:
            yield f"{path}{name}", command


def _row(parameter: Any, context: Context) -> str:
    usage, text = parameter.get_help_record(context)
    usage = usage.replace("|", "\\|").replace("<int range>", "<int>")
    return f"| `{usage}` | {' '.join(text.split())} |"


def page() -> str:
    found = dict(commands())
    lines = [HEAD, "| Command | Does |", "|---|---|"]
    lines += [
        f"| [`{n}`](#{n.replace(' ', '-')}) | {command.help} |" for n, command in found.items()
    ]
    for name, command in found.items():
        arguments = [p.metavar for p in command.params if p.param_type_name == "argument"]
        lines += [f"\n## {name}\n", f"`{' '.join(['cdlgan', name, *arguments])}`"]
        if command.params:
            lines += [
                "\n| Takes | |",
                "|---|---|",
                *(_row(p, Context(command)) for p in command.params),
            ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(page(), end="")
