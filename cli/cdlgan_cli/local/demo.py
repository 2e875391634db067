"""`cdlgan demo`: the whole service, once, on real digits."""

import os
import tempfile
from pathlib import Path

import typer

from cdlgan.formats.files import write_whole
from cdlgan_cli.client import Client
from cdlgan_cli.commands.session import INTERRUPTED
from cdlgan_cli.display import output
from cdlgan_cli.display.progress import ProgressBar
from cdlgan_cli.display.summaries import say_warnings, scores_of
from cdlgan_cli.local.servers import LocalService, interrupt_on_signals

SPEC = {
    "kind": "train",
    "dataset": "digits",
    "model": {"backbone": "dcgan", "width": 32, "conditional": True},
    "steps": 1500,
    "evaluation": {"extractor": "classifier", "samples": 1797},
}
GRID = Path("cdlgan-demo.png")


def run(steps: int | None) -> None:
    interrupt_on_signals()
    # Nothing of the demo may reach the user's own database, queue or storage.
    for name in [name for name in os.environ if name.startswith(("CDLGAN_", "CELERY_"))]:
        del os.environ[name]
    try:
        with tempfile.TemporaryDirectory(prefix="cdlgan-demo-") as home:
            os.environ["CDLGAN_HOME"] = home
            output.say("Starting the service.")
            with (
                LocalService(log=Path(home, "service.log")) as service,
                Client(service.url, service.token) as client,
            ):
                job = client.submit({**SPEC, "steps": steps or SPEC["steps"]})
                with ProgressBar() as bar:
                    job = client.wait(job.id, bar.follow)
                write_whole(GRID, client.latest_grid(job.id))
    except KeyboardInterrupt:
        output.say("The demo's job and service were stopped, and nothing was kept.")
        raise typer.Exit(INTERRUPTED) from None
    assert job.result
    output.line(f"Trained {job.progress.step:,} steps in {job.result['train_seconds']:.0f} s.")
    output.line(f"Score: {scores_of(job)}. Lower is better.")
    output.line(f"Saved {GRID}.")
    say_warnings(job)
