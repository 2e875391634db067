"""Jobs, studies and datasets, as people read them."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

from rich.filesize import decimal

from cdlgan.formats.events import ClassScore
from cdlgan_api.schemas import Dataset, DryRun, Job, Model, Study, Usage
from cdlgan_api.study_results import columns
from cdlgan_cli.display import output

_SKIPPED_SHOWN = 20
_FAILURES_SHOWN = 10
_CLASSES_SHOWN = 20
_TOLD_APART = ("score_report", "preferred", "copies", "inherited", "collapsed", "latent")


def steps_of(job: Job) -> str | None:
    """Under a time limit the total is an estimate, and there is none before the first steps."""
    about = "~" if job.spec.get("max_seconds") else ""
    return f"{job.progress.step:,}/{about}{job.progress.total:,}" if job.progress.total else None


def ran_for(job: Job) -> timedelta | None:
    return timedelta(seconds=round(job.run_seconds)) if job.started_at else None


def time_limit_of(spec: Mapping[str, Any]) -> str | None:
    return str(timedelta(seconds=round(spec["max_seconds"]))) if spec.get("max_seconds") else None


def summary_of(spec: Mapping[str, Any]) -> str:
    """Of a training spec."""
    model, evaluation = spec["model"], spec["evaluation"]
    width = f" of width {model['width']}" if model["width"] else ""
    limits = (spec["steps"] and f"{spec['steps']:,} steps", time_limit_of(spec))
    length = " or ".join(filter(None, limits))
    scoring = f"scored by {evaluation['extractor']}" if evaluation else "not scored"
    return f"{spec['method']}, {model['backbone']}{width}, for {length}, {scoring}"


def show_dry_run(answer: DryRun, as_json: bool) -> None:
    """Without `as_json`, the spec alone, which `cdlgan submit` takes."""
    output.json_document(answer if as_json else answer.spec)
    if answer.spec["kind"] == "train" and not as_json:
        output.say(f"It would train {summary_of(answer.spec)}.")


def subject_of(job: Job) -> object:
    """The dataset or the job that it works on."""
    return job.spec.get("job") or job.spec.get("dataset") or job.spec.get("name")


def is_about_counts(warning: str) -> bool:
    """That scores come from few samples matters only beside them, where `scores_of` says it."""
    return warning.startswith("Scores come from ")


def warnings_of(job: Job) -> list[str]:
    return [warning for warning in job.warnings if not is_about_counts(warning)]


def say_warnings(job: Job) -> None:
    """For a command's last lines, since those told on the way have scrolled off."""
    for warning in warnings_of(job):
        output.say(f"warning: {warning}")


def status_of(job: Job) -> str:
    status = "pausing" if job.pause_requested else job.status
    status += f" #{job.place}" if job.place else ""
    return f"{status}, collapsed" if (job.result or {}).get("collapsed") else status


def basis_of(job: Job, report: Mapping[str, Any] | None = None) -> str | None:
    """The extractor and the reference of a score report, by default that of the job's result."""
    if not (report := report or (job.result or {}).get("score_report")):
        return None
    scoring = job.spec.get("evaluation") or job.spec
    reference = report.get("reference") or scoring.get("reference") or job.spec["dataset"]
    return f"by {report['extractor']} against {reference} ({report['reference_sha256'][:8]})"


def scores_of(job: Job) -> str | None:
    if not (report := (job.result or {}).get("score_report")):
        return None
    counts = f"from {report['samples']:,} samples"
    if report["reference_samples"]:
        counts += f" and {report['reference_samples']:,} real ones"
    if any(map(is_about_counts, job.warnings)):
        counts += "; comparable only at the same counts"
    text = f"{output.plain(report['scores'])}, {basis_of(job)}, {counts}"
    if better := (job.result or {}).get("preferred"):
        text += f". At step {better['step']:,}: {output.plain(better['score_report']['scores'])}"
    return text


def findings_of(job: Job) -> dict[str, object]:
    result = job.result or {}
    reports = ((result.get("preferred") or {}).get("copies"), result.get("copies"))
    return {
        "scores": scores_of(job),
        "copies": "; ".join(filter(None, map(_copies, reports))) or None,
        "inherited": _inherited(result.get("inherited")),
    }


def _copies(report: Mapping[str, Any] | None) -> str | None:
    if not report:
        return None
    return f"{report['share']:.1%} of {report['samples']:,} samples at step {report['step']:,}"


def _inherited(kept: Mapping[str, Any] | None) -> str | None:
    if not kept:
        return None
    of_d = f"{kept['discriminator']['share']:.0%}" if kept["discriminator"] else "none"
    text = (
        f"{kept['generator']['share']:.0%} of G and {of_d} of D, "
        f"from step {kept['step']:,} at {kept['resolution']} px"
    )
    old, new = len(kept["kept_classes"]), len(kept["new_classes"])
    return f"{text}; classes: {old:,} kept, {new:,} new" if old or new else text


def show_classes(job: Job) -> None:
    """Of the model that the job gives by default."""
    given = (job.result or {}).get("preferred") or job.result or {}
    if not (rows := (given.get("score_report") or {}).get("classes")):
        return
    output.line()
    output.table(
        map(ClassScore.model_validate, rows[:_CLASSES_SHOWN]),
        {
            "class, worst first": lambda row: row.name,
            "samples": lambda row: row.samples,
            "pictures": lambda row: row.reference_samples,
            "distance": lambda row: "too few" if row.distance is None else row.distance,
            "coverage": lambda row: "too few" if row.coverage is None else row.coverage,
        },
        as_json=False,
    )
    if len(rows) > _CLASSES_SHOWN:
        output.say(f"`cdlgan jobs show {job.id} --json` has all {len(rows):,} classes.")


def show_jobs(jobs: Iterable[Job], as_json: bool) -> None:
    output.table(
        jobs,
        {
            "id": lambda job: job.id,
            "kind": lambda job: job.kind,
            "status": status_of,
            "progress": steps_of,
            "owner": lambda job: job.owner,
            "created": lambda job: job.created_at,
            "ran": ran_for,
            "size": lambda job: decimal(job.stored_bytes),
            "score": lambda job: job.score and {job.score.name: job.score.value},
            "scored": lambda job: job.score and basis_of(job, dict(job.score.scored_with)),
            "tags": lambda job: job.tags,
            "title": lambda job: job.title,
        },
        as_json,
    )


def show_usage(owners: Iterable[Usage], as_json: bool) -> None:
    output.table(
        owners,
        {
            "owner": lambda use: use.owner,
            "device-hours": lambda use: f"{use.device_hours:,.2f}",
            "lately": lambda use: f"{use.recent_device_hours:,.2f}",
            "devices": lambda use: use.devices,
            "jobs": lambda use: decimal(use.job_bytes),
            "datasets": lambda use: decimal(use.dataset_bytes),
            "models": lambda use: decimal(use.model_bytes),
            "max priority": lambda use: use.max_priority,
            "max devices": lambda use: use.max_devices,
            "max bytes": lambda use: use.max_bytes and decimal(use.max_bytes),
        },
        as_json,
    )


def show_job(job: Job, as_json: bool) -> None:
    if as_json:
        return output.json_document(job)
    result = job.result or {}
    output.fields(
        {
            "id": job.id,
            "title": job.title,
            "tags": job.tags,
            "notes": job.notes,
            "kind": job.kind,
            "status": status_of(job),
            "waiting": job.waiting,
            "on": subject_of(job),
            "study": job.study,
            "method": job.spec.get("method"),
            "progress": steps_of(job),
            "time limit": time_limit_of(job.spec),
            "owner": job.owner,
            "size": decimal(job.stored_bytes),
            "ran": ran_for(job),
            "attempt": job.attempt or None,
            "created": job.created_at,
            "finished": job.finished_at,
            **{name: result[name] for name in result if name not in _TOLD_APART},
            **findings_of(job),
            "warnings": " ".join(warnings_of(job)) or None,
            "error": job.error,
        }
    )
    return show_classes(job)


def show_model(model: Model, as_json: bool) -> None:
    if as_json:
        return output.json_document(model)
    shown = model.model_dump(exclude={"spec", "score_report", "copies"})
    scores = (model.score_report or {}).get("scores")
    output.fields(shown | {"scores": scores, "copies": _copies(model.copies)})
    return output.say(f"Use it as model:{model.name}, wherever a command takes a training job.")


def show_study(study: Study, as_json: bool) -> None:
    if as_json:
        return output.json_document(study)
    output.fields(study.model_dump(exclude={"spec", "jobs", "table"}))
    output.line()
    output.table(study.table.rows, columns(study.table), as_json=False)
    for run in [run for run in study.jobs if run.error][:_FAILURES_SHOWN]:
        output.say(f"{run.id} ({run.cell}, seed {run.seed}) failed: {run.error}")
    return None


def show_dataset(dataset: Dataset, as_json: bool) -> None:
    if as_json:
        return output.json_document(dataset)
    output.fields(dataset.model_dump(exclude={"skipped", "skipped_count", "notes"}))
    return say_import_notes(dataset)


def say_import_notes(dataset: Dataset) -> None:
    for note in dataset.notes:
        output.say(f"note: {note}")
    for skipped in dataset.skipped[:_SKIPPED_SHOWN]:
        output.say(f"skipped {skipped.file}: {skipped.reason}")
    if dataset.skipped_count > _SKIPPED_SHOWN:
        output.say(
            f"{dataset.skipped_count:,} files were skipped in all. "
            f"`cdlgan datasets show {dataset.name} --json` lists the first 1,000."
        )
