"""Models by name, and the running time of jobs."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "models",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("job_id", sa.Text(), nullable=False),
        sa.Column("origin", sa.Text()),
        sa.Column("config", sa.JSON(none_as_null=True)),
        sa.Column("key", sa.Text()),
        sa.Column("sha256", sa.Text()),
        sa.Column("stored_bytes", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
    )
    op.add_column("jobs", sa.Column("run_seconds", sa.Double(), nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("clocked_at", sa.Double()))
    # All that is known of earlier jobs. It counts their pauses too.
    op.execute(
        "UPDATE jobs SET run_seconds = finished_at - started_at WHERE finished_at > started_at"
    )
    op.create_index("ix_jobs_run_seconds_number", "jobs", ["run_seconds", "number"])
