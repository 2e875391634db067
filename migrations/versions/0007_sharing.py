"""Labels, search, scores and sizes for lists; accounts for fair turns."""

import sqlalchemy as sa
from alembic import op

from cdlgan_store.jobs import scores, search

revision = "0007"
down_revision = "0006"

_JSON = sa.JSON(none_as_null=True)
_SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_BY_SCORE = ("score_kind", "merit", "number")
_BATCH = 1000


def _required(name: str, type: object, default: str) -> sa.Column:
    return sa.Column(name, type, nullable=False, server_default=default)


def upgrade() -> None:
    for column in (
        *(sa.Column(name, sa.Text()) for name in ("name", "notes", "method")),
        _required("tags", sa.JSON(), "[]"),
        sa.Column("score", _JSON),
        _required("score_kind", sa.Text(), ""),
        _required("merit", sa.Double(), "0"),
        _required("stored_bytes", sa.BigInteger(), "0"),
        sa.Column("picture_step", sa.Integer()),
        _required("devices", sa.Integer(), "0"),
        sa.Column("running_since", sa.Double()),
    ):
        op.add_column("jobs", column)
    op.add_column("datasets", _required("stored_bytes", sa.BigInteger(), "0"))
    op.create_table(
        "tags",
        sa.Column("tag", sa.Text(), primary_key=True),
        sa.Column(
            "number",
            _SERIAL,
            sa.ForeignKey("jobs.number", ondelete="CASCADE"),
            primary_key=True,
            index=True,
        ),
    )
    op.create_table(
        "accounts",
        sa.Column("owner", sa.Text(), primary_key=True),
        *(
            sa.Column(name, sa.Double(), nullable=False)
            for name in ("device_seconds", "recent_seconds", "charged_at")
        ),
        sa.Column("max_priority", sa.Integer()),
        sa.Column("max_devices", sa.Integer()),
        sa.Column("max_bytes", sa.BigInteger()),
    )
    _create_search()
    _fill_jobs()
    _fill_datasets()
    op.drop_index("ix_jobs_queue", "jobs")
    demand = ["device", "nodes", "processes", "light", "plugins"]
    turn = ["priority", "owner", "number", "kind", "created_at"]
    op.create_index("ix_jobs_queue", "jobs", ["status", "blocked", *demand, *turn])
    for columns in (
        *((name, "number") for name in ("name", "method", "created_at")),
        _BY_SCORE,
        *((name, *_BY_SCORE) for name in ("owner", "dataset", "kind")),
        ("status", "light", "owner", "priority", "number"),
        ("owner", "stored_bytes"),
    ):
        op.create_index(f"ix_jobs_{'_'.join(columns)}", "jobs", list(columns))


def _create_search() -> None:
    if op.get_bind().dialect.name == "sqlite":
        tokens = "tokenize = 'trigram case_sensitive 1'"
        op.execute(f"CREATE VIRTUAL TABLE job_search USING fts5(content, {tokens})")
        return
    # It is a trusted extension, which the database's owner may create.
    op.execute("CREATE EXTENSION IF NOT EXISTS pg_trgm")
    op.execute("CREATE TABLE job_search (rowid bigint PRIMARY KEY, content text NOT NULL)")
    op.execute("CREATE INDEX ON job_search USING gin (content gin_trgm_ops) WITH (fastupdate=off)")


def _fill_jobs() -> None:
    jobs = sa.table(
        "jobs",
        *map(sa.column, ("number", "id", "dataset", "method", "score_kind", "merit")),
        *map(sa.column, ("stored_bytes", "picture_step")),
        *(sa.column(name, _JSON) for name in ("spec", "result", "earlier_results", "score")),
    )
    files = sa.table("artifacts", *map(sa.column, ("job_id", "name", "role", "step", "size")))
    own = files.c.job_id == jobs.c.id
    is_picture = (files.c.role == "grid") | (files.c.name == "samples.png")
    size = sa.select(sa.func.coalesce(sa.func.sum(files.c.size), 0)).where(own)
    step = sa.select(sa.func.max(files.c.step)).where(own, is_picture)
    op.execute(
        jobs.update().values(
            method=jobs.c.spec["method"].as_string(),
            stored_bytes=size.scalar_subquery(),
            picture_step=step.scalar_subquery(),
        )
    )
    connection, after = op.get_bind(), -1
    batch = sa.select(jobs).order_by(jobs.c.number).limit(_BATCH)
    while rows := connection.execute(batch.where(jobs.c.number > after)).all():
        texts = [{"rowid": r.number, "content": search.content_of(r.id, r.dataset)} for r in rows]
        connection.execute(sa.insert(search.TEXTS), texts)
        for row in rows:
            result = row.result or next(reversed(row.earlier_results), None)
            if columns := scores.of_result(result, row.spec):
                connection.execute(jobs.update().where(jobs.c.number == row.number).values(columns))
        after = rows[-1].number


def _fill_datasets() -> None:
    datasets = sa.table(
        "datasets", sa.column("name"), sa.column("files", _JSON), sa.column("stored_bytes")
    )
    for name, files, _ in op.get_bind().execute(sa.select(datasets)).all():
        size = sum(file["size"] for file in (files or {}).values())
        op.execute(datasets.update().where(datasets.c.name == name).values(stored_bytes=size))
