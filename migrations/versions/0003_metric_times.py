"""When each metric was recorded."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column(
        "metric_points", sa.Column("time", sa.Double(), nullable=False, server_default="0")
    )
    op.execute("UPDATE metric_points SET time = (SELECT created_at FROM jobs WHERE id = job_id)")
