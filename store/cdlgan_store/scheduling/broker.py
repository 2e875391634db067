"""Celery wakes a worker the moment that there is work. A message says nothing else.

Workers also look for work on a timer, so a message that is lost costs a moment, and one that
comes twice costs a query.
"""

import logging
import threading
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from filelock import FileLock
from sqlalchemy import text

from cdlgan_store.settings import Settings

if TYPE_CHECKING:
    from celery import Celery

QUEUE = "cdlgan"
TASK = "cdlgan.claim"

logger = logging.getLogger(__name__)


class Broker:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._in_sqlite = settings.broker.startswith("sqla+")
        self._wanted = threading.Event()

    def wake(self) -> None:
        """Returns at once. `send_forever` publishes, so that a lost broker delays no request."""
        self._wanted.set()

    def send_forever(self) -> None:
        while self._wanted.wait():
            self._wanted.clear()
            try:
                self.send()
            except Exception as error:
                logger.warning("The broker took no message (%s).", type(error).__name__)

    def send(self) -> None:
        with self._app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
            self._forget_old_messages(connection.default_channel)
            self._app.send_task(TASK, connection=connection, retry=False, ignore_result=True)

    def check(self) -> None:
        """Raises, promptly, unless the broker answers."""
        with self._app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)

    def listen_forever(self, name: str, on_wake: Callable[[], None]) -> None:
        def claim() -> None:
            on_wake()

        self._app.task(name=TASK, shared=False)(claim)
        self._app.set_current()
        self._app.WorkController(
            hostname=name,
            # The task only sets a flag. Jobs run in the worker's own threads and processes.
            pool_cls="solo",
            concurrency=1,
            without_mingle=True,
            without_gossip=True,
            without_heartbeat=True,
        ).start()

    def _forget_old_messages(self, channel: Any) -> None:
        """kombu's SQL transport keeps every message, delivered or not."""
        if self._in_sqlite:
            newest = "SELECT max(id) FROM kombu_message"
            channel.session.execute(text(f"DELETE FROM kombu_message WHERE id < ({newest}) - 100"))
            channel.session.commit()

    @cached_property
    def _app(self) -> "Celery":
        # Celery is slow to import, so it loads in a background thread, on first use.
        from celery import Celery
        from kombu.transport.sqlalchemy import Transport

        url = self._settings.broker
        app = Celery("cdlgan", broker=url, set_as_current=False)
        app.conf.update(
            # Another program's CELERY_BROKER_URL would win over `broker` alone.
            broker_read_url=url,
            broker_write_url=url,
            task_default_queue=QUEUE,
            task_ignore_result=True,
            accept_content=["json"],
            worker_enable_remote_control=False,
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
        )
        if not self._in_sqlite:
            app.conf.broker_transport_options = {"socket_connect_timeout": 2, "socket_timeout": 5}
        if url.startswith("rediss://") and "ssl_" not in url:
            # kombu would otherwise accept any certificate.
            app.conf.broker_use_ssl = {"ssl_cert_reqs": "required"}
        if self._in_sqlite:
            # As a transport option this would be passed on to create_engine, which refuses it.
            Transport.polling_interval = 0.5
            # Two processes that both create kombu's tables fail.
            with FileLock(self._settings.home / "broker.lock"), app.connection() as connection:
                connection.default_channel.queue_declare(QUEUE)
        return app
