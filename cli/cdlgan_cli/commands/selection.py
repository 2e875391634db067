"""Choosing jobs by filters, and changing all of them."""

import sys
from collections.abc import Callable, Collection
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option

from cdlgan.errors import CdlganError
from cdlgan_cli.commands.durations import age_in
from cdlgan_cli.commands.options import job_ids

if TYPE_CHECKING:
    from cdlgan_cli.commands.session import Session


def _moment(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        pass
    try:
        return datetime.now(UTC) - timedelta(seconds=age_in(text))
    except BadParameter:
        raise BadParameter("Give a date, such as 2027-01-31, or an age, such as 7d.") from None


def _when(help: str) -> object:
    return Option(parser=_moment, metavar="WHEN", help=help)


Status = Annotated[str | None, Option(help="Such as queued, running or failed.")]
Kind = Annotated[str | None, Option(help="train, sample, export, evaluate or import.")]
Dataset = Annotated[str | None, Option(help="The dataset that they read.")]
Parent = Annotated[str | None, Option(help="The job whose model they use.")]
Study = Annotated[str | None, Option(help="The study that they are runs of.")]
Method = Annotated[str | None, Option(help="The method that they train by.")]
Tag = Annotated[str | None, Option(help="A tag that they have.")]
Search = Annotated[
    str | None, Option(help="Words in their name, notes, tags or dataset, or the start of an id.")
]
Since = Annotated[datetime | None, _when("Sent since a date, or within an age such as 7d.")]
Until = Annotated[datetime | None, _when("Sent before a date, or over an age such as 30d ago.")]
OneJob = Annotated[
    str | None,
    Argument(metavar="[JOB]", help="One job. Or else give filters.", autocompletion=job_ids),
]
Yes = Annotated[bool, Option("--yes", "-y", help="With filters, do not ask.")]

_FILTERS = ("status", "kind", "owner", "dataset", "parent", "study", "method", "tag", "search")


def filters_in(arguments: dict[str, Any], session: "Session") -> dict[str, Any]:
    """Those of a command's arguments that are filters, and were given."""
    names = (*_FILTERS, "since", "until")
    given = {name: arguments[name] for name in names if arguments[name] is not None}
    for name, value in given.items():
        # As from a shell variable that is not set. The service would take it for no filter.
        if not str(value).strip():
            raise BadParameter(f"--{name} is empty")
    if "parent" in given:
        given["parent"] = session.job_id(given["parent"])
    return given


def is_one_job(job: str | None, filters: dict[str, Any]) -> bool:
    if (job is not None) == bool(filters):
        raise BadParameter("Give either one job, or filters such as --tag")
    return job is not None


def change_all(
    session: "Session",
    filters: dict[str, Any],
    verb: str,
    change: Callable[[str], object],
    *,
    spared: Collection[str],
    yes: bool,
    as_json: bool,
) -> None:
    """Shows the jobs that the key may change, but for the `spared` statuses, and asks."""
    from cdlgan_cli.display import output
    from cdlgan_cli.display.summaries import show_jobs
    from cdlgan_cli.errors import Refused

    if session.key.role != "admin":
        filters = {"owner": session.key.name, **filters}
    matched = list(session.jobs(**filters))
    jobs = [job for job in matched if job.status not in spared]
    if len(jobs) < len(matched):
        output.say(f"Leaving {len(matched) - len(jobs):,} that are {' or '.join(spared)}.")
    if jobs:
        with output.as_remarks():
            show_jobs(jobs, as_json=False)
    if jobs and not yes:
        output.say(f"{verb.capitalize()} {len(jobs):,} job(s)? [y/N]")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise CdlganError("Nothing was changed. Answer y, or give --yes.")
    done = []
    # Newest first, so a job goes before the one whose model it needs.
    for job in jobs:
        try:
            change(job.id)
            done.append(job.id)
        except Refused as refusal:
            output.say(f"{job.id}: {refusal}")
    word = {"cancel": "cancelled", "delete": "deleted"}[verb]
    output.result(f"{word.capitalize()} {len(done):,} job(s).", {word: done}, as_json)
    if len(done) < len(jobs):
        raise CdlganError(f"{len(jobs) - len(done):,} could not be {word}.")
