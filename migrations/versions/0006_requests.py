"""A job's request beside its spec, plug-ins, and plainer columns."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_JSON = sa.JSON(none_as_null=True)
_NEVER_REUSE_IDS = {"sqlite_autoincrement": True}
_jobs = sa.table(
    "jobs",
    *map(sa.column, ("id", "kind", "study", "provisional")),
    *(sa.column(name, _JSON) for name in ("spec", "request", "planned_length")),
)


def upgrade() -> None:
    op.drop_index("ix_jobs_queue", "jobs")
    # SQLite before 3.35 cannot drop a column, so a batch copies the table.
    with op.batch_alter_table("jobs", table_kwargs=_NEVER_REUSE_IDS) as jobs:
        jobs.add_column(sa.Column("request", _JSON, nullable=False, server_default="{}"))
        jobs.add_column(
            sa.Column("provisional", sa.Boolean(), nullable=False, server_default=sa.false())
        )
        jobs.add_column(sa.Column("planned_length", _JSON))
        jobs.add_column(sa.Column("plugins", sa.Text(), nullable=False, server_default=""))
        jobs.alter_column("meeting", new_column_name="rendezvous")
        jobs.alter_column("peer_ending", new_column_name="peer_outcome")
        jobs.drop_column("not_before")
        jobs.drop_column("request_sha256")
    with op.batch_alter_table("studies", table_kwargs=_NEVER_REUSE_IDS) as studies:
        studies.add_column(sa.Column("device", sa.Text()))
        studies.drop_column("request_sha256")
    op.add_column("workers", sa.Column("plugins", _JSON, nullable=False, server_default="{}"))
    demand = ["device", "nodes", "processes", "light", "plugins"]
    op.create_index("ix_jobs_queue", "jobs", ["status", "blocked", *demand, "priority", "number"])
    op.execute(_jobs.update().values(request=_jobs.c.spec))
    _reopen_auto_augmentation()
    _note_extended_runs()


def _reopen_auto_augmentation() -> None:
    """Such a job had yet to see its dataset. Now only a request may say `auto`."""
    is_auto = _jobs.c.spec["augment"].as_string() == "auto"
    for id, spec in op.get_bind().execute(sa.select(_jobs.c.id, _jobs.c.spec).where(is_auto)).all():
        _update(id, spec={**spec, "augment": []}, provisional=True)


def _note_extended_runs() -> None:
    """A study's cell used to hold the steps that its runs were first given."""
    connection = op.get_bind()
    runs = sa.select(_jobs.c.id, _jobs.c.spec["steps"].as_integer())
    steps = dict(connection.execute(runs.where(_jobs.c.study.is_not(None))).all())
    for cells in connection.scalars(
        sa.select(sa.table("studies", sa.column("cells", _JSON)))
    ).all():
        for cell in cells:
            for id in cell["jobs"]:
                if steps.get(id, cell["steps"]) != cell["steps"]:
                    _update(id, planned_length={"steps": cell["steps"], "max_seconds": None})


def _update(id: str, **values: object) -> None:
    op.get_bind().execute(_jobs.update().where(_jobs.c.id == id).values(values))
