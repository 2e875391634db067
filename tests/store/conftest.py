import pytest

from tests.service.conftest import backend, servers  # noqa: F401
from tests.service.harness import Service
from tests.store.queue import Queue


@pytest.fixture
def service(backend, tmp_path):  # noqa: F811
    with Service(tmp_path, backend, max_sample_bytes=100 * 64 * 64 * 3) as service:
        yield service


@pytest.fixture
def queue(service):
    queue = Queue(service)
    yield queue
    queue.database.engine.dispose()
