"""The schema, and what an upgrade makes of a release's rows."""

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from sqlalchemy import JSON, MetaData, delete, func, select, text

from cdlgan.specs import resolve
from cdlgan_store.db.database import Database
from cdlgan_store.db.migrate import MIGRATIONS, migrate
from cdlgan_store.db.tables import Base, Job, JobEvent
from cdlgan_store.errors import Conflict, SetupError
from cdlgan_store.jobs import metrics
from cdlgan_store.jobs import service as jobs
from cdlgan_store.keys import FIRST_ADMIN
from tests.service.harness import TINY
from tests.store.queue import Queue


def test_servers_that_start_together_migrate_to_the_models(service):
    # On Postgres they are as if on different machines, with no folder in common.
    homes = [service.folder / str(n) if service.servers else service.home for n in range(3)]
    processes = [service.spawn("migrate", CDLGAN_HOME=str(home)) for home in homes]
    assert [process.wait() for process in processes] == [0, 0, 0], service.logs()
    with service.database().engine.connect() as connection:
        # Each database has its own kind of table for search.
        options = {"include_name": lambda name, *_: not str(name).startswith("job_search")}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, Base.metadata) == []


def test_a_database_from_a_newer_version_is_refused(queue):
    with queue.database.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(SetupError, match="newer"):
        migrate(queue.database)


def write_old_rows(service, jobs, **others):
    """Rows under the first schema. A column that is left out and may not be null is empty."""
    service.home.mkdir(exist_ok=True)
    database = Database(service.settings().database, 30)
    with database.exclusive() as session:
        config = Config(attributes={"connection": session.connection()})
        config.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(config, "0001")
        (schema := MetaData()).reflect(session.connection())
        for name, rows in {"jobs": jobs, **others}.items():
            table = schema.tables[name]
            needed = [c for c in table.columns if not c.nullable and not c.primary_key]
            empty = {
                c.name: [] if isinstance(c.type, JSON) else c.type.python_type() for c in needed
            }
            for row in rows:
                session.execute(table.insert().values(empty | row))
    database.engine.dispose()


def test_an_upgrade_keeps_jobs_whole(service):
    def job(id, status, columns=(), **changes):
        spec = {**resolve(TINY).model_dump(mode="json"), **changes}
        row = {"id": id, "kind": "train", "spec": spec, "status": status, "owner": "admin"}
        row |= {"dataset": "digits", "device": "auto", "nodes": 1, "processes": 1, "progress": {}}
        return row | dict(columns)

    rows = [
        job("auto", "queued", augment="auto"),
        job("keyed", "queued", {"idempotency_key": "k"}, grid_every=7),
        job("longer", "paused", {"study": "s"}, steps=40),
        job("as-sent", "paused", {"study": "s"}),
        *(
            job(name, "succeeded", {"reference": "real"}, evaluation={"reference": name})
            for name in ("real", "stacked:real")
        ),
    ]
    events = [
        {"job_id": id, "type": "scored", "data": {"report": {"reference_sha256": sha256}}}
        for id in ("real", "stacked:real")
        for sha256 in ("first", "last")
    ]
    study = {"id": "s", "cells": [{"steps": 20, "jobs": ["longer", "as-sent", "deleted"]}]}
    point = {"job_id": "longer", "series": "losses", "step": 10, "values": {"d_loss": 0.5}}
    write_old_rows(service, rows, events=events, studies=[study], metric_points=[point])

    queue = Queue(service)
    assert [queue.job(row["id"]).request for row in rows] == [row["spec"] for row in rows]
    assert [queue.job(id).reference_sha256 for id in ("real", "stacked:real")] == ["last", None]
    assert queue.job("longer").planned_length == {"steps": 20, "max_seconds": None}
    assert queue.job("as-sent").planned_length is None
    with queue.database.exclusive() as session:
        created = jobs.get(session, "longer").created_at
        assert metrics.page(session, "longer", -1, 9) == [(10, created, {"d_loss": 0.5})]
        assert jobs.submit(session, TINY, FIRST_ADMIN, queue.settings, "k").id == "keyed"
        with pytest.raises(Conflict, match="another spec"):
            jobs.submit(session, {**TINY, "seed": 1}, FIRST_ADMIN, queue.settings, "k")
        # Copying the table took no events with it, and deleting a job still does.
        session.execute(delete(Job).filter_by(id="real"))
        assert session.scalar(select(func.count(JobEvent.id))) == 2
    for name in "ab":
        queue.join(name)
        queue.claim(name)
    assert queue.job("auto").spec["augment"] == ["colour", "cutout"]
    assert queue.job("keyed").spec == rows[1]["spec"]
    queue.database.engine.dispose()
