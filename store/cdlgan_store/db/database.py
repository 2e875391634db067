"""Transactions that mean the same on SQLite and on Postgres."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from sqlalchemy import Engine, create_engine, event, exc, func, make_url, select, text
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.orm import Session

from cdlgan_store.db.tables import NOW, Job
from cdlgan_store.errors import SetupError
from cdlgan_store.storage import disk

# Errors that pass: the server is away, restarting or busy.
DATABASE_AWAY = (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError)

_QUEUE_LOCK = int.from_bytes(b"cdlgan")
# Postgres's SQLSTATE codes.
_READ_ONLY, _DISK_FULL = "25006", "53100"


class Database:
    def __init__(self, url: str, lease_seconds: float) -> None:
        self.engine = _engine(url)
        self.is_sqlite = self.engine.dialect.name == "sqlite"
        self._folder = Path(self.engine.url.database or "").parent if self.is_sqlite else None
        self._idle_limit = f"{max(2, round(lease_seconds / 2))}s"
        # Threads queue here, in order, rather than each holding a connection while it waits.
        self._turn = threading.Lock()

    def check(self) -> None:
        """Raises unless the database answers, and has room as far as can be seen from here."""
        with self.read() as session:
            session.execute(select(Job.number).limit(1))
        if self._folder:
            disk.require_room(self._folder)

    def mind_reserve(self, *, deleting: bool = False) -> None:
        if self._folder:
            disk.mind_reserve(self._folder, deleting=deleting)

    def read(self) -> Session:
        return Session(self.engine, expire_on_commit=False)

    @contextmanager
    def write(self) -> Iterator[Session]:
        """Commits on leaving. A row that is read in order to be changed must be locked."""
        with self._turn if self.is_sqlite else nullcontext(), self._transaction() as session:
            yield session

    @contextmanager
    def exclusive(self, *, foreign_keys: bool = True) -> Iterator[Session]:
        """A write that runs alone among its kind. Every change of a job's status is one."""
        with self._turn, self._transaction(foreign_keys=foreign_keys) as session:
            if not self.is_sqlite:
                session.execute(select(func.pg_advisory_xact_lock(_QUEUE_LOCK)))
            yield session

    def deleting(self) -> AbstractContextManager[Session]:
        """An exclusive write that makes room, and so may use the last that there is."""
        self.mind_reserve(deleting=True)
        return self.exclusive()

    @contextmanager
    def _transaction(self, *, foreign_keys: bool = True) -> Iterator[Session]:
        self.mind_reserve()
        with self.read() as session, session.begin():
            if self.is_sqlite and not foreign_keys:
                # Detached, the connection is closed afterwards rather than used again.
                session.connection().detach()
                session.execute(text("PRAGMA foreign_keys = OFF"))
            if self.is_sqlite:
                # A deferred transaction that reads and then writes fails at once under contention.
                session.execute(text("BEGIN IMMEDIATE"))
            else:
                # A process frozen in mid-transaction must not keep its locks.
                limit = func.set_config(
                    "idle_in_transaction_session_timeout", self._idle_limit, True
                )
                session.execute(select(limit))
            yield session


def now(session: Session) -> float:
    return session.execute(select(NOW)).scalar_one()


def is_full(error: Exception) -> bool:
    cause = getattr(error, "orig", None)
    return (
        getattr(cause, "sqlite_errorname", None) in ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")
        or getattr(cause, "sqlstate", None) == _DISK_FULL
    )


def _engine(address: str) -> Engine:
    try:
        url = make_url(address)
    except (exc.ArgumentError, ValueError):
        url = None
    if url and url.get_backend_name() == "sqlite":
        engine = create_engine(url, connect_args={"timeout": 30}, pool_size=10, max_overflow=-1)
        event.listen(engine, "connect", _enforce_foreign_keys)
        return engine
    if not url or url.get_backend_name() not in ("postgres", "postgresql"):
        raise SetupError("CDLGAN_DATABASE_URL must look like postgresql://user:password@host/name.")
    # Without these, a server that vanishes leaves a call waiting for many minutes.
    timeouts = {"connect_timeout": "5", "tcp_user_timeout": "15000", "keepalives_idle": "10"}
    # Of several hosts, or of a name's several addresses, only the primary will do.
    options = {**timeouts, "target_session_attrs": "read-write", **url.query}
    engine = create_engine(
        url.set(drivername="postgresql+psycopg", query=options),
        pool_pre_ping=True,
        pool_size=10,
        max_overflow=10,
        hide_parameters=True,
        # Prepared statements do not survive a transaction pooler, and their plans go stale.
        connect_args={"prepare_threshold": None},
    )
    event.listen(engine, "handle_error", _leave_a_demoted_server)
    return engine


def _leave_a_demoted_server(context: ExceptionContext) -> None:
    """After a failover the old primary still answers pings, so the pool would keep it."""
    if getattr(context.original_exception, "sqlstate", None) == _READ_ONLY:
        context.is_disconnect = True


def _enforce_foreign_keys(connection: Any, _: Any) -> None:
    connection.execute("PRAGMA foreign_keys = ON")
