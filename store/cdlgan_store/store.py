"""A process's connections to the database, the objects and the broker."""

from dataclasses import dataclass

from filelock import FileLock
from sqlalchemy.exc import DBAPIError

from cdlgan_store.db.database import Database
from cdlgan_store.db.migrate import migrate
from cdlgan_store.errors import SetupError
from cdlgan_store.scheduling.broker import Broker
from cdlgan_store.settings import Settings
from cdlgan_store.storage.objects import Objects, open_objects


@dataclass(frozen=True)
class Store:
    settings: Settings
    database: Database
    objects: Objects
    broker: Broker

    @classmethod
    def open(cls, settings: Settings) -> "Store":
        return cls(
            settings, open_database(settings), open_objects(settings.storage), Broker(settings)
        )


def open_database(settings: Settings) -> Database:
    """Migrated and ready."""
    database = Database(settings.database, settings.lease_seconds)
    try:
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        database.mind_reserve()
        # SQLite does not wait its turn to switch to WAL.
        with FileLock(settings.home / "migrate.lock"):
            migrate(database)
    except OSError as error:
        raise SetupError(f"CDLGAN_HOME cannot be written: {error}") from None
    except DBAPIError as error:
        raise SetupError(f"The database cannot be opened: {error.orig}") from None
    return database
