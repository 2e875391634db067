"""Brings the database to the current schema."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from cdlgan_store.db.database import Database
from cdlgan_store.errors import SetupError

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the migrations inside this package; a checkout, at its top.
MIGRATIONS = (
    _PACKAGE / "migrations"
    if (_PACKAGE / "migrations").is_dir()
    else _PACKAGE.parents[1] / "migrations"
)


def migrate(database: Database) -> None:
    known = sorted(path.name.partition("_")[0] for path in MIGRATIONS.glob("versions/[0-9]*.py"))
    with database.engine.connect() as connection:
        if _revision(connection) == known[-1]:
            return
        if database.is_sqlite:
            connection.execute(text("PRAGMA journal_mode = WAL"))

    # Alembic is slow to import, and most starts have nothing for it to do.
    from alembic import command
    from alembic.config import Config

    # SQLite changes a table by copying it, and dropping the old one must not cascade.
    with database.exclusive(foreign_keys=False) as session:
        connection = session.connection()
        if not database.is_sqlite:
            connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = 0"))
        if _revision(connection) not in (None, *known):
            raise SetupError("The database was migrated by a newer cdlgan. Upgrade this server.")
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        command.upgrade(config, "head")


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision
