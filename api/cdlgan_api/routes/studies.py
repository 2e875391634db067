"""Matrices of training jobs, with their tables and plots."""

from collections import Counter
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Path, Query, Response
from sqlalchemy import select
from sqlalchemy.orm import Session

from cdlgan.specs import validate
from cdlgan_api import examples, schemas, study_curves, study_plots, study_results
from cdlgan_api.dependencies import (
    Document,
    Force,
    IdempotencyKey,
    Limit,
    NumberCursor,
    Owner,
    StoreDependency,
    Writer,
    in_path,
    page_of,
)
from cdlgan_api.openapi import bytes_of, document_body
from cdlgan_store.db.tables import Job, Json, Study
from cdlgan_store.errors import Invalid
from cdlgan_store.jobs import admission, studies
from cdlgan_store.jobs.labels import StudyRequest
from cdlgan_store.jobs.states import UNFINISHED
from cdlgan_store.storage import garbage

router = APIRouter(prefix="/studies", tags=["studies"])

Against = Annotated[study_plots.Against, Query(description="The horizontal axis.")]
Score = Annotated[str | None, Query(description="Which score. By default, the first.")]
Cells = Annotated[str, Query(description="Only cells with this text in their names.")]
StudyId = Annotated[str, in_path("The study's `id`.", examples.STUDY.id)]
TableFormat = Annotated[
    Literal["json", "csv", "md"], Path(description="`md` is Markdown.", examples=["csv"])
]


def _run(cell: Json, seed: int, job_id: str, job: Job | None) -> schemas.Run:
    place = {"id": job_id, "cell": cell["name"], "seed": seed}
    if not job:
        return schemas.Run(**place, status=None, outcome="deleted")
    outcome = "unfinished" if job.status in UNFINISHED else job.status
    planned = job.planned_length or job.length
    if planned != job.length:
        outcome = "extended"
    run = {**place, "status": job.status, "outcome": outcome, "error": job.error}
    run |= {"step": job.progress.get("step", 0), "warnings": job.warnings}
    run["steps"] = job.spec["steps"] or job.progress.get("total")
    # A run that is trained further keeps its place, with what it had at its first length.
    stages = (each for each in job.earlier_results if each.get("step") == planned["steps"])
    if stage := job.result if outcome == "succeeded" else next(stages, None):
        run |= {**stage, "outcome": "succeeded", "steps": planned["steps"], "error": None}
        if report := stage.get("score_report"):
            name = job.spec["evaluation"]["reference"] or job.spec["dataset"]
            run["scored_with"] = {**report, "reference": name}
    return schemas.Run.model_validate(run)


def _summary(study: Study, tally: Counter[str]) -> schemas.StudySummary:
    return schemas.StudySummary(
        id=study.id,
        name=study.name,
        status=studies.status_of(tally),
        owner=study.owner,
        runs=dict(tally),
        created_at=study.created_at,  # type: ignore[arg-type]
    )


def _shown(session: Session, study: Study) -> schemas.Study:
    jobs = {job.id: job for job in studies.jobs_of(session, study)}
    runs = [
        _run(cell, seed, job_id, jobs.get(job_id))
        for cell in study.cells
        for seed, job_id in zip(study.seeds, cell["jobs"], strict=True)
    ]
    # From the same rows as the table, so that a study that is over shows all its results.
    summary = _summary(study, Counter(run.status or "deleted" for run in runs))
    table = study_results.table(study.cells, runs)
    return schemas.Study(**dict(summary), spec=study.spec, jobs=runs, table=table)


@router.post("", status_code=201, openapi_extra=document_body([StudyRequest], examples.STUDY_SPECS))
def submit_study(
    caller: Writer,
    given: Document,
    store: StoreDependency,
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> schemas.Study:
    """Queues a job for every cell and seed, or none if any is refused."""
    spec = validate(StudyRequest, given)
    with store.database.read() as session:
        cells = spec.cells(partial(admission.drafted, session))
    with store.database.exclusive() as session:
        study = studies.submit(session, spec, cells, caller, store.settings, idempotency_key)
    store.broker.wake()
    response.headers["Location"] = f"{store.settings.root_path}/v1/studies/{study.id}"
    return get_study(study.id, store)


@router.get("")
def list_studies(
    store: StoreDependency, owner: Owner = None, cursor: NumberCursor = None, limit: Limit = 50
) -> schemas.Page[schemas.StudySummary]:
    """Newest first."""
    query = select(Study).filter_by(**({"owner": owner} if owner else {}))
    with store.database.read() as session:
        rows, following = page_of(session, query, Study.number, cursor, limit, descending=True)
        tallies = studies.tallies(session, rows)
    return schemas.Page(items=[_summary(row, tallies[row.id]) for row in rows], next=following)


@router.get("/{id}")
def get_study(id: StudyId, store: StoreDependency) -> schemas.Study:
    """Its runs and its table, while it runs too."""
    with store.database.read() as session:
        return _shown(session, studies.get(session, id))


@router.get(
    "/{id}/table.{format}",
    response_model=schemas.Table,
    responses={200: {"content": {"text/csv": {}, "text/markdown": {}}}},
)
def study_table(
    id: StudyId, format: TableFormat, store: StoreDependency
) -> schemas.Table | Response:
    """Each cell's mean and spread over its seeds, so far."""
    table = get_study(id, store).table
    if format == "csv":
        return Response(study_results.as_csv(table), media_type="text/csv")
    if format == "md":
        return Response(study_results.as_markdown(table), media_type="text/markdown")
    return table


@router.get("/{id}/curves")
def get_curves(
    id: StudyId,
    store: StoreDependency,
    against: Against = "steps",
    score: Score = None,
    cells: Cells = "",
) -> schemas.Curves:
    """What the plot shows, as numbers."""
    with store.database.read() as session:
        study = _shown(session, studies.get(session, id))
        return study_curves.curves(session, study, against, score, cells)


@router.get("/{id}/plot.png", response_class=Response, responses=bytes_of("image/png"))
def study_plot(
    id: StudyId,
    store: StoreDependency,
    against: Against = "steps",
    score: Score = None,
    cells: Cells = "",
) -> Response:
    """A score against steps or against training time, while the study runs too."""
    with store.database.read() as session:
        study = studies.get(session, id)
        curves = study_curves.curves(session, _shown(session, study), against, score, cells)
    if len(curves.panels) > study_plots.MAX_CELLS:
        raise Invalid("These runs were scored in too many ways. Plot fewer cells.", "cells")
    picture = study_plots.png(study.name or id, curves, len(study.seeds), against)
    return Response(picture, headers={"Cache-Control": "no-cache"}, media_type="image/png")


@router.post("/{id}/cancel")
def cancel_study(id: StudyId, caller: Writer, store: StoreDependency) -> schemas.Study:
    """Ends its unfinished runs for good. The others stay in the table."""
    with store.database.exclusive() as session:
        studies.cancel(session, id, caller)
    return get_study(id, store)


@router.delete("/{id}", status_code=204)
def delete_study(id: StudyId, caller: Writer, store: StoreDependency, force: Force = False) -> None:
    """Removes a study that has no running job, with all its jobs and their files."""
    with store.database.deleting() as session:
        studies.delete(session, id, caller, force=force)
    garbage.sweep_if_possible(store)
