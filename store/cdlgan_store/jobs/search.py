"""Finding jobs by their text and tags.

`job_search` is an FTS5 table on SQLite, and a table with a pg_trgm index on Postgres. Case is
folded here, so that both databases, in any locale, find the same jobs.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from sqlalchemy import BigInteger, ColumnElement, Text, column, delete, func, insert, or_, table
from sqlalchemy.orm import Session

from cdlgan_store.db.tables import Job, Tag

TEXTS = table("job_search", column("rowid", BigInteger), column("content", Text))

# With fewer digits than git's four, a mistyped name would find some job.
_START_OF_ID = re.compile(r"(?:job-)?([0-9a-f]{4,12})")
_CAPITALS = str.maketrans("0123456789abcdef", "ABCDEFGHIJKLMNOP")
_TRIGRAM = 3


def start_of_id(text: str) -> str | None:
    return f"job-{found[1]}" if (found := _START_OF_ID.fullmatch(text)) else None


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _id_word(job_id: str) -> str:
    """In capitals, which folded text never has, so that no word is found inside an id."""
    return "Z" + job_id.removeprefix("job-").translate(_CAPITALS)


def content_of(job_id: str, *texts: str | None) -> str:
    return "\n".join([_id_word(job_id), *(_folded(text) for text in texts if text)])


def add(session: Session, jobs: Sequence[Job]) -> None:
    texts = [
        {"rowid": j.number, "content": content_of(j.id, j.name, j.notes, j.dataset, *j.tags)}
        for j in jobs
    ]
    session.execute(insert(TEXTS), texts)
    if tags := [{"tag": tag, "number": job.number} for job in jobs for tag in job.tags]:
        session.execute(insert(Tag), tags)


def remove(session: Session, jobs: Iterable[Job]) -> None:
    numbers = [job.number for job in jobs]
    session.execute(delete(TEXTS).where(TEXTS.c.rowid.in_(numbers)))
    session.execute(delete(Tag).where(Tag.number.in_(numbers)))


def conditions(session: Session, text: str) -> list[ColumnElement[bool]]:
    """On `TEXTS`: every word is somewhere in the job's text, or starts its id."""
    words = [
        [word, _id_word(word)] if start_of_id(word) or re.fullmatch("job-.+", word) else [word]
        for word in _folded(text).split()
    ]
    content = TEXTS.c.content
    if session.get_bind().dialect.name != "sqlite":
        return [or_(*(content.contains(form, autoescape=True) for form in each)) for each in words]
    found, phrases = [], []
    for forms in words:
        if min(map(len, forms)) < _TRIGRAM:
            found.append(or_(*(func.instr(content, form) > 0 for form in forms)))
        else:
            phrases.append(" OR ".join('"' + form.replace('"', '""') + '"' for form in forms))
    if phrases:
        found.append(content.match(" AND ".join(f"({phrase})" for phrase in phrases)))
    return found
