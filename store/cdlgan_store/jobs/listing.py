"""Lists of jobs: filters, orders and pages."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Select, false, or_, select, tuple_
from sqlalchemy.orm import Session

from cdlgan_store.db.tables import Job, Tag
from cdlgan_store.errors import Invalid
from cdlgan_store.jobs import search
from cdlgan_store.jobs.states import Sort

# With more matches than this, going down the index of scores beats sorting them.
_MANY = 1000
_NUMBER = r"([0-9]{1,18})"
_FLOAT = r"(-?[0-9]+(?:\.[0-9]+)?(?:e[+-][0-9]+)?)"
# For a sort that goes by more than arrival: each column, with its form and its type in a cursor.
_RANKS: dict[Sort, list[tuple[Any, str, type]]] = {
    "score": [(Job.score_kind, r"([^\0]*)", str), (Job.merit, _FLOAT, float)],
    "longest": [(Job.run_seconds, _FLOAT, float)],
}


@dataclass(frozen=True)
class Filters:
    columns: dict[str, str | None] = field(default_factory=dict)
    """The value that each must have. None is any."""
    search: str | None = None
    tag: str | None = None
    called: str | None = None
    since: float | None = None
    until: float | None = None


def page(
    session: Session, filters: Filters, sort: Sort, cursor: str | None, limit: int
) -> tuple[list[Job], str | None]:
    """By score, each kind of score is ranked on its own, and jobs with none come last."""
    query, number = _filtered(session, filters, sort)
    ranks = [column for column, *_ in _RANKS.get(sort, ())]
    keys = [*ranks, Job.number] if ranks else [number]
    if cursor is not None:
        place, seen = tuple_(*keys), tuple_(*_read_cursor(cursor, sort))
        query = query.where(place > seen if sort == "oldest" else place < seen)
    order = keys if sort == "oldest" else [key.desc() for key in keys]
    rows = list(session.scalars(query.order_by(*order).limit(limit + 1)))
    if len(rows) <= limit:
        return rows, None
    last = rows[limit - 1]
    rank = "".join(f"{getattr(last, column.key)}~" for column in ranks)
    return rows[:limit], f"{rank}{last.number}"


def _read_cursor(cursor: str, sort: Sort) -> tuple[Any, ...]:
    parts = [*(part[1:] for part in _RANKS.get(sort, ())), (_NUMBER, int)]
    if found := re.fullmatch("~".join(form for form, _ in parts), cursor):
        seen = tuple(read(text) for (_, read), text in zip(parts, found.groups(), strict=True))
        if all(math.isfinite(value) for value in seen if isinstance(value, float)):
            return seen
    raise Invalid("Give the `next` of the page before, with the same sort.", "cursor")


def _filtered(session: Session, filters: Filters, sort: Sort) -> tuple[Select[Job], Any]:
    """Also the job's number in the table that should drive the query, whose index is in order."""
    columns = {name: value for name, value in filters.columns.items() if value}
    query: Select[Job] = select(Job).filter_by(**columns)
    number: Any = Job.number
    # No job holds a NUL, and Postgres would refuse to look for one.
    texts = (filters.search, filters.tag, filters.called, *columns.values())
    if any("\0" in text for text in texts if text):
        return select(Job).where(false()), number
    indexes: list[tuple[Any, list[Any], list[Any]]] = []
    if filters.tag:
        indexes.append((Tag.number, [Tag.tag == filters.tag], [Tag.tag == filters.tag]))
    if conditions := search.conditions(session, text := filters.search or ""):
        by_row = search.conditions(session, text, indexed=False)
        indexes.append((search.TEXTS.c.rowid, conditions, by_row))
    for key, found, by_row in indexes:
        if sort in _RANKS and session.scalar(select(key).where(*found).offset(_MANY).limit(1)):
            query = query.where(select(key).where(key == Job.number, *by_row).exists())
        else:
            query, number = query.where(key == Job.number, *found), key
    if filters.called:
        start = search.start_of_id(filters.called)
        by_id = Job.id.between(start, start.ljust(16, "f")) if start else false()
        called = select(Job.number).where(or_(Job.name == filters.called, by_id))
        query = query.where(number.in_(called.correlate(None)))
    # Numbers rise with time, so a date is a bound on the column that every index ends in.
    edge = select(Job.number).limit(1).correlate(None)
    if filters.since is not None:
        first = edge.where(Job.created_at >= filters.since).order_by(Job.created_at, Job.number)
        query = query.where(number >= first.scalar_subquery())
    if filters.until is not None:
        last = edge.where(Job.created_at < filters.until)
        last = last.order_by(Job.created_at.desc(), Job.number.desc())
        query = query.where(number <= last.scalar_subquery())
    return query, number
