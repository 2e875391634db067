"""A job's earlier results, and what its datasets held."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column(
        "jobs", sa.Column("earlier_results", sa.JSON(), nullable=False, server_default="[]")
    )
    op.add_column("jobs", sa.Column("deleted_dataset", sa.JSON(none_as_null=True)))
    op.add_column("jobs", sa.Column("reference_sha256", sa.Text()))
    _recover_references()


def _recover_references() -> None:
    """A run that has been scored goes on against the pictures of its last score."""
    jobs = sa.table(
        "jobs", *map(sa.column, ("id", "reference", "reference_sha256")), sa.column("spec", sa.JSON)
    )
    events = sa.table(
        "events", *map(sa.column, ("id", "job_id", "type")), sa.column("data", sa.JSON)
    )
    last_scored = (
        sa.select(events.c.data["report"]["reference_sha256"].as_string())
        .where(events.c.job_id == jobs.c.id, events.c.type == "scored")
        .order_by(events.c.id.desc())
        .limit(1)
    )
    # A report on stacked digits has the hash of the stacks, not of the stored dataset.
    is_plain = jobs.c.spec["evaluation"]["reference"].as_string() == jobs.c.reference
    op.execute(jobs.update().where(is_plain).values(reference_sha256=last_scored.scalar_subquery()))
