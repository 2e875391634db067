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


def start_of_id(text: str) -> str | None:
    return f"job-{found[1]}" if (found := _START_OF_ID.fullmatch(text)) else None


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _id_word(job_id: str) -> str:
    """In capitals, which folded text never has, so that no word is found inside an id."""
    return "ZZ" + job_id.removeprefix("job-").translate(_CAPITALS)


def _padded(word: str) -> str:
    """A trigram index finds nothing shorter than three, so such pieces are stored filled out."""
    return word.rjust(3, "Y")


def content_of(job_id: str, *texts: str | None) -> str:
    words = _folded(" ".join(filter(None, texts))).split()
    short = {word[at : at + size] for word in words for at in range(len(word)) for size in (1, 2)}
    return " ".join([_id_word(job_id), *words, *map(_padded, sorted(short))])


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


def conditions(session: Session, text: str, *, indexed: bool = True) -> list[ColumnElement[bool]]:
    """On `TEXTS`: every word is somewhere in the job's text, or starts its id.

    Those that are not `indexed` are quicker for one row at a time.
    """
    words = [
        [word, _id_word(word)]
        if start_of_id(word) or re.fullmatch("job-.+", word)
        else [_padded(word)]
        for word in _folded(text).split()
    ]
    content = TEXTS.c.content
    if session.get_bind().dialect.name != "sqlite":
        return [or_(*(content.contains(form, autoescape=True) for form in each)) for each in words]
    if not indexed or not words:
        return [or_(*(func.instr(content, form) > 0 for form in each)) for each in words]
    quoted = (['"' + form.replace('"', '""') + '"' for form in each] for each in words)
    return [content.match(" AND ".join(f"({' OR '.join(each)})" for each in quoted))]
