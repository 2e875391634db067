import os

import pytest

from tests.service.disturbed import LONG, outcome
from tests.service.harness import Service
from tests.service.servers import Servers, are_installed


@pytest.fixture(scope="session")
def servers():
    if not are_installed():
        missing = pytest.fail if os.environ.get("CDLGAN_REQUIRE_SERVICES") == "1" else pytest.skip
        missing("Postgres, Redis and SeaweedFS are not installed. Run scripts/services.sh.")
    with Servers() as running:
        yield running


@pytest.fixture(scope="module", params=["embedded", "production"])
def backend(request):
    """What `Service` takes as its servers."""
    return request.getfixturevalue("servers") if request.param == "production" else None


@pytest.fixture(scope="module")
def service(backend, tmp_path_factory):
    """The API and one worker, shared by a module's tests."""
    with Service(tmp_path_factory.mktemp("service"), backend) as service:
        service.start()
        yield service
        print(service.logs())


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("undisturbed")) as service:
        service.start()
        return outcome(service, service.submit(LONG))
