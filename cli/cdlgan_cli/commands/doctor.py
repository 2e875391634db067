"""Checking this machine, with no service."""

from typing import Annotated

import typer
from typer import Option

from cdlgan.errors import CdlganError
from cdlgan_cli.commands.options import Json

app = typer.Typer()


@app.command()
def doctor(
    timeout: Annotated[int, Option(min=1, max=3600, help="Seconds for all checks together.")] = 55,
    as_json: Json = False,
) -> None:
    """Check this machine's devices, servers and weights, and print each mend."""
    from cdlgan_cli.display import output
    from cdlgan_cli.doctor.examination import examine, versions

    about, findings = versions(), {}
    if not as_json:
        output.line(about)
    for name, finding in examine(timeout):
        findings[name] = finding
        if not as_json:
            output.line(finding.status.ljust(7), name.ljust(16), finding.detail)
            if finding.mend:
                output.line(" " * 7, "mend:".rjust(16), finding.mend)
    failed = [name for name, finding in findings.items() if finding.status == "failed"]
    if as_json:
        checks = {
            name: {"status": finding.status, "detail": finding.detail, "mend": finding.mend}
            for name, finding in findings.items()
        }
        output.json_document({"format_version": 1, "versions": about, "checks": checks})
    if failed:
        raise CdlganError(f"These checks failed: {', '.join(failed)}.")
