"""A study's scores along its runs, from the same runs and lengths as its table."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from cdlgan.specs.base import suggestion
from cdlgan_api import schemas
from cdlgan_api.study_plots import MAX_CELLS, Against, Curve, line_of, mean_curve
from cdlgan_api.study_results import key_of
from cdlgan_store.db.tables import Job
from cdlgan_store.errors import Invalid, NotFound
from cdlgan_store.jobs import metrics
from cdlgan_store.jobs.scores import ranking

_POINTS_IN_A_CURVE = 200


def curves(
    session: Session, study: schemas.Study, against: Against, score: str | None, cells: str
) -> schemas.Curves:
    chosen = {row.name for row in study.table.rows if cells in row.name}
    if not 1 <= len(chosen) <= MAX_CELLS:
        raise Invalid(
            f"A plot shows 1 to {MAX_CELLS} cells, and this makes {len(chosen):,}. "
            f"Give a part of their names, which are like '{study.table.rows[0].name}'.",
            "cells",
        )
    runs = [run for run in study.jobs if run.cell in chosen]
    points = {run.id: _points(session, run) for run in runs}
    names = (name for run in points.values() for values in run.values() for name in values)
    known = [name for name in dict.fromkeys(names) if name != "train_seconds"]
    if not known:
        raise NotFound(f"No run of study {study.id} has a score yet, in these cells.")
    if (score := score or ranking(known) or known[0]) not in known:
        raise Invalid(f"These runs have no such score. {suggestion(score, known)}", "score")

    newest = dict(session.execute(select(Job.id, Job.score).filter_by(study=study.id)).all())
    panels: dict[str, schemas.Panel] = {}
    for run in runs:
        if not (line := line_of(points[run.id], score, against)):
            continue
        basis = run.scored_with
        if not basis and (so_far := newest.get(run.id)):
            basis = schemas.ScoreBasis.model_validate(so_far["scored_with"])
        panel = panels.setdefault(key_of(basis), schemas.Panel(scored_with=basis, cells=[]))
        if not panel.cells or panel.cells[-1].name != run.cell:
            panel.cells.append(schemas.CellCurves(name=run.cell, mean=[], runs=[]))
        curve = schemas.RunCurve(id=run.id, seed=run.seed, outcome=run.outcome, points=line)
        panel.cells[-1].runs.append(curve)
    for cell in (cell for panel in panels.values() for cell in panel.cells):
        own = [Curve(run.outcome, points[run.id]) for run in cell.runs]
        cell.mean = mean_curve(own, score, against)
    return schemas.Curves(score=score, scores=known, panels=list(panels.values()))


def _points(session: Session, run: schemas.Run) -> metrics.Points:
    points = metrics.thinned(session, run.id, _POINTS_IN_A_CURVE, ["scores"])
    if run.outcome != "succeeded":
        return points
    if not run.scores:
        return {}
    # Thinning may have dropped the end of the first length, which is the table's figure.
    earlier = {step: values for step, values in points.items() if step < run.step}
    return {**earlier, run.step: {**run.scores, "train_seconds": run.train_seconds or 0}}
