"""A job's losses and scores by step."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple, get_args

from sqlalchemy import delete, func, insert, select
from sqlalchemy.orm import Session

from cdlgan_store.db.database import Database
from cdlgan_store.db.tables import Json, MetricPoint
from cdlgan_store.jobs import service as jobs

# Scores are rare among losses, so each series is thinned on its own.
Series = Literal["losses", "scores"]
Points = dict[int, dict[str, float]]
_PAGE_STEPS = 2000


class Recorded(NamedTuple):
    step: int
    time: float
    values: dict[str, float]


def append(session: Session, job_id: str, series: Series, points: Points) -> None:
    """Steps already stored are passed over, so a repeated call does no harm."""
    if not points:
        return
    last = _last(session, job_id, series)
    last_step, count = (last.step, last.ordinal + 1) if last else (-1, 0)
    if last and last_step in points:
        last.values = {**last.values, **points[last_step]}
    rows = [
        {"job_id": job_id, "series": series, "step": step, "ordinal": n, "values": points[step]}
        for n, step in enumerate(sorted(step for step in points if step > last_step), count)
    ]
    if rows:
        session.execute(insert(MetricPoint), rows)


def drop_after(session: Session, job_id: str, step: int) -> None:
    session.execute(
        delete(MetricPoint).where(MetricPoint.job_id == job_id, MetricPoint.step > step)
    )


def page(session: Session, job_id: str, after: int, limit: int) -> list[Recorded]:
    found = [
        row
        for series in get_args(Series)
        for row in session.execute(
            select(MetricPoint.step, MetricPoint.time, MetricPoint.values)
            .filter_by(job_id=job_id, series=series)
            .where(MetricPoint.step > after)
            .order_by(MetricPoint.step)
            .limit(limit)
        )
    ]
    times = {step: time for step, time, _ in found}
    merged = _by_step((step, values) for step, _, values in found)
    return [Recorded(step, times[step], values) for step, values in merged.items()][:limit]


def last_step(session: Session, job_id: str) -> int:
    """−1 if there are no metrics."""
    lasts = (_last(session, job_id, series) for series in get_args(Series))
    return max(last.step if last else -1 for last in lasts)


def names(session: Session, job_id: str) -> list[str]:
    """Every loss, and then every score, that the run has recorded at any step."""
    each = func.json_each(MetricPoint.values).table_valued("key", joins_implicitly=True)
    found = select(MetricPoint.series, each.c.key).where(MetricPoint.job_id == job_id).distinct()
    return list(dict.fromkeys(name for _, name in sorted(session.execute(found))))


def pages(database: Database, job_id: str, until: int) -> Iterator[list[Recorded]]:
    """All points up to a step. No connection is held while a slow reader has a page."""
    after = -1
    while after < until:
        with database.read() as session:
            found = page(session, job_id, after, _PAGE_STEPS)
            # A job that is deleted meanwhile must break the download, not shorten it.
            jobs.get(session, job_id)
        yield [point for point in found if point.step <= until]
        after = found[-1].step if found else until


def thinned(
    session: Session, job_id: str, count: int, wanted: Iterable[Series] = get_args(Series)
) -> Points:
    """Up to `count` evenly spaced points of each series, with its first and its last.

    Each is fetched by its ordinal, so the cost does not grow with the length of the run.
    """
    found: list[tuple[int, Json]] = []
    for series in wanted:
        if last := _last(session, job_id, series):
            ordinals = {last.ordinal * index // (count - 1) for index in range(count)}
            found += session.execute(
                select(MetricPoint.step, MetricPoint.values)
                .filter_by(job_id=job_id, series=series)
                .where(MetricPoint.ordinal.in_(ordinals))
            ).all()
    return _by_step(found)


def _last(session: Session, job_id: str, series: str) -> MetricPoint | None:
    points = select(MetricPoint).filter_by(job_id=job_id, series=series)
    return session.scalar(points.order_by(MetricPoint.step.desc()).limit(1))


def _by_step(rows: Iterable[tuple[int, Mapping[str, float]]]) -> Points:
    merged: Points = defaultdict(dict)
    for step, values in rows:
        merged[step].update(values)
    return dict(sorted(merged.items()))
