import os

import pytest

from tests.service.harness import Service
from tests.web.browser import CHROMIUM, Visit, chromium


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        missing = pytest.fail if os.environ.get("CDLGAN_REQUIRE_SERVICES") == "1" else pytest.skip
        missing("Chromium is not installed. On Debian: apt-get install chromium-headless-shell.")
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def service(browser, tmp_path_factory):
    """The API, shared by a module's tests, with no worker. It answers with or without a prefix."""
    with Service(tmp_path_factory.mktemp("web"), root_path="team/gan") as service:
        service.start(workers=0)
        yield service
        print(service.logs())


@pytest.fixture
def visit(browser, service):
    with Visit(browser, service.url) as visit:
        yield visit
