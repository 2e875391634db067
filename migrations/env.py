"""Alembic runs this with the connection that `cdlgan_store.db.migrate` has locked."""

from alembic import context

from cdlgan_store.db.tables import Base

context.configure(connection=context.config.attributes["connection"], target_metadata=Base.metadata)
context.run_migrations()
