"""Checks of what the settings name. They migrate nothing, and make no home."""

import io
import os
import secrets
import sqlite3
from contextlib import closing
from pathlib import Path

from cdlgan_cli.doctor.finding import Finding
from cdlgan_store.settings import Settings
from cdlgan_store.storage import disk
from cdlgan_store.storage.objects import open_objects

_PROBE = b"cdlgan doctor"


def _folder(path: Path, detail: str) -> Finding:
    """One that is missing is made when a service starts."""
    nearest = next(folder for folder in (path, *path.parents) if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        mend = "Let this user write there, or name another folder in CDLGAN_HOME or the URL."
        return Finding("failed", f"{nearest} is no folder that can be written.", mend)
    try:
        disk.require_room(nearest)
    except OSError:
        return Finding("failed", "The disk is full.", f"Make room in {nearest}.")
    return Finding("ok", f"{detail} {disk.free_bytes(nearest) / 2**30:.1f} GiB free in {path}.")


def database() -> Finding:
    from sqlalchemy import inspect, text
    from sqlalchemy.exc import DBAPIError

    from cdlgan_store.db.database import Database
    from cdlgan_store.db.migrate import MIGRATIONS

    settings = Settings.load()
    opened = Database(settings.database, settings.lease_seconds)
    if opened.is_sqlite:
        file = Path(opened.engine.url.database or "").absolute()
        found = _sqlite(file.parent)
        if found.status == "failed" or not file.exists():
            return found
    try:
        with opened.engine.connect() as connection:
            if not opened.is_sqlite:
                found = _postgres(*connection.execute(text(_ABOUT_POSTGRES)).one())
            if not inspect(connection).has_table("alembic_version"):
                return found
            revision = connection.scalar(text("SELECT version_num FROM alembic_version"))
    except DBAPIError as error:
        mend = f"Restore {file} from a backup." if opened.is_sqlite else None
        return Finding("failed", f"It cannot be opened: {error.orig}", mend)
    finally:
        opened.engine.dispose()
    if not any(path.name.startswith(f"{revision}_") for path in MIGRATIONS.glob("versions/*.py")):
        return Finding("failed", "A newer cdlgan has migrated it.", "Upgrade this machine's.")
    return found._replace(detail=f"{found.detail} Revision {revision}.")


def _sqlite(folder: Path) -> Finding:
    name = f"SQLite {sqlite3.sqlite_version}"
    try:
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.execute("CREATE VIRTUAL TABLE probe USING fts5(a, tokenize = 'trigram')")
    except sqlite3.OperationalError as error:
        mend = "Use a Python whose SQLite is 3.34 or later and has FTS5, or use Postgres."
        return Finding("failed", f"{name} cannot search jobs: {error}.", mend)
    return _folder(folder, f"{name}.")


_ABOUT_POSTGRES = """
SELECT current_setting('server_version'),
    EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_trgm'),
    EXISTS (SELECT FROM pg_available_extensions WHERE name = 'pg_trgm'),
    has_database_privilege(current_database(), 'CREATE')
"""


def _postgres(version: str, has_trigrams: bool, is_available: bool, may_create: bool) -> Finding:
    if has_trigrams or (is_available and may_create):
        return Finding("ok", f"Postgres {version}.")
    mend = (
        "Have the database's owner run: CREATE EXTENSION pg_trgm"
        if is_available
        else "Install Postgres's contrib modules on its server."
    )
    return Finding("failed", f"Postgres {version} lacks pg_trgm, which searches jobs.", mend)


def broker() -> Finding:
    settings = Settings.load()
    if settings.broker.startswith("sqla+"):
        return _folder(settings.home, "Embedded.")

    from cdlgan_store.scheduling.broker import Broker

    Broker(settings).check()
    return Finding("ok", "It answers.")


def storage() -> Finding:
    url = Settings.load().storage
    if "://" not in (folder := url.removeprefix("file://")):
        return _folder(Path(folder).expanduser().absolute(), "A folder.")
    objects, key = open_objects(url), f"probe-{secrets.token_hex(8)}"
    objects.check()
    objects.put(key, io.BytesIO(_PROBE))
    try:
        if b"".join(objects.read(key)) != _PROBE:
            return Finding("failed", "S3 gave back other bytes than it was given.")
    finally:
        objects.delete(key)
    return Finding("ok", "S3 stored, gave back and deleted an object.")
