"""From a study's jobs to its table, as data and as text."""

import csv
import io
import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from cdlgan.specs.study import written
from cdlgan_api.schemas import Column, Counts, Row, Run, ScoreBasis, Spread, Table
from cdlgan_store.jobs.scores import basis_key

_COUNTS = list(Counts.model_fields)
# An underscore inside a word is no markup, and is common in names.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.I)


def spread(values: Sequence[float]) -> Spread:
    return Spread(
        mean=statistics.mean(values) if values else None,
        std=statistics.stdev(values) if len(values) > 1 else None,
        n=len(values),
    )


def key_of(basis: ScoreBasis | None) -> str:
    return basis_key(dict(basis or {}))


def _score_columns(runs: Sequence[Run]) -> list[Column]:
    """A score that was taken in several ways has a column for each, named by what differs."""
    bases: dict[str, dict[str, ScoreBasis | None]] = {}
    for run in runs:
        for score in run.scores:
            bases.setdefault(score, {}).setdefault(key_of(run.scored_with), run.scored_with)
    found = []
    for score, ways in bases.items():
        references = Counter(basis and basis.reference for basis in ways.values())
        for key, basis in ways.items():
            label = basis.reference if basis and references[basis.reference] == 1 else key[:6]
            name = score if len(ways) == 1 else f"{score} ({label})"
            found.append(Column(name=name, score=score, scored_with=basis))
    return found


def table(cells: Iterable[dict[str, object]], runs: Sequence[Run]) -> Table:
    """`cells` have a `name`, a `variant` and `values`."""
    scores = _score_columns(runs)
    run_keys = {run.id: key_of(run.scored_with) for run in runs}
    column_keys = {column.name: key_of(column.scored_with) for column in scores}
    by_cell: dict[object, list[Run]] = {}
    for run in runs:
        by_cell.setdefault(run.cell, []).append(run)

    def figure(column: Column, own: Sequence[Run]) -> Spread:
        alike = (run for run in own if run_keys[run.id] == column_keys[column.name])
        return spread([run.scores[column.score] for run in alike if column.score in run.scores])

    def row(cell: dict[str, object]) -> Row:
        own = by_cell[cell["name"]]
        figures = {
            "runs": Counter(run.outcome for run in own),
            "collapsed": sum(run.collapsed for run in own),
            "scores": {column.name: figure(column, own) for column in scores},
            "scored_with": list(
                {str(run.scored_with): run.scored_with for run in own if run.scored_with}.values()
            ),
            "train_seconds": spread(
                [run.train_seconds for run in own if run.train_seconds is not None]
            ),
        }
        return Row.model_validate({**cell, **figures})

    return Table(scores=list(column_keys), columns=scores, rows=list(map(row, cells)))


def _labels(row: Row) -> dict[str, object]:
    labels = {"variant": row.variant, **row.values} if row.variant else row.values
    return labels or {"cell": row.name}


def _spreads(row: Row) -> dict[str, Spread]:
    return {**row.scores, "train_seconds": row.train_seconds}


def _distinct(values: Iterable[object]) -> str:
    return "; ".join(dict.fromkeys(str(value) for value in values if value is not None))


def basis_of(rows: Iterable[Row]) -> dict[str, str]:
    """For people. The hash tells apart two datasets that have had one name."""
    bases = [basis for row in rows for basis in row.scored_with]
    return {
        "reference": _distinct(f"{each.reference} ({each.reference_sha256[:8]})" for each in bases),
        "extractor": _distinct(each.extractor for each in bases),
    }


def _basis_fields(row: Row) -> dict[str, object]:
    fields: dict[str, object] = {}
    for name in ScoreBasis.model_fields:
        values = list(dict.fromkeys(getattr(basis, name) for basis in row.scored_with))
        value = _distinct(values) if len(values) != 1 else values[0]
        # Only the name is a user's to begin, and a leading mark would spoil a hash.
        fields[name] = inert(value) if value and name == "reference" else value
    return fields


def as_csv(table: Table) -> str:
    records = [
        {
            **{name: inert(value) for name, value in _labels(row).items()},
            **{f"{name}_{part}": value for name, of in _spreads(row).items() for part, value in of},
            **dict(row.runs),
            "collapsed": row.collapsed,
            **_basis_fields(row),
        }
        for row in table.rows
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(records[0]), quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue()


def inert(value: object) -> object:
    """A spreadsheet would run `=1+1`, and read `1/4` as a date."""
    if type(value) in (int, float):
        return value
    text = written(value)
    return text if text[0].isalpha() or text[0] in "[{" else f"'{text}"


def columns(table: Table) -> dict[str, Callable[[Row], str]]:
    """The table for people. The rarer counts appear only if a run is among them."""

    def text(name: str, row: Row) -> str:
        if name in _COUNTS:
            return str(getattr(row.runs, name))
        if name == "collapsed":
            return str(row.collapsed)
        if figure := _spreads(row).get(name):
            return _rounded(figure, sum(dict(row.runs).values()))
        if name in basis:
            return basis_of([row])[name] or "-"
        return written(_labels(row)[name])

    basis = [name for name, text in basis_of(table.rows).items() if text]
    rarer = [name for name in _COUNTS[3:] if any(getattr(row.runs, name) for row in table.rows)]
    rarer += ["collapsed"] if any(row.collapsed for row in table.rows) else []
    names = [*_labels(table.rows[0]), *_spreads(table.rows[0]), *_COUNTS[:3], *rarer, *basis]
    return {name: partial(text, name) for name in names}


def _rounded(figure: Spread, runs: int) -> str:
    if figure.mean is None:
        return "-"
    text = f"{float(f'{figure.mean:.4g}'):g}"
    if figure.std is not None:
        text += f" ± {float(f'{figure.std:.2g}'):g}"
    return text if figure.n == runs else f"{text} ({figure.n} of {runs})"


def as_markdown(table: Table) -> str:
    shown = columns(table)
    body = [[text(row) for text in shown.values()] for row in table.rows]
    lines = [list(shown), ["---"] * len(shown), *body]
    escaped = [[_MARKUP.sub(r"\\\g<0>", text) for text in line] for line in lines]
    return "".join(f"| {' | '.join(line)} |\n" for line in escaped)
