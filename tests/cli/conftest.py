import json
import os
import signal
import sys
from typing import NamedTuple

import pytest

from cdlgan_cli.client import Client
from cdlgan_cli.main import main
from tests.service.harness import TINY, TOKEN, Service


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def error(self):
        """The one line that a failure ends with."""
        assert self.status != 0 and "Traceback" not in self.err
        *_, last = self.err.splitlines()
        assert last.startswith("error: ") and self.err.count("error: ") == 1
        return last


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("service")) as service:
        service.start()
        yield service


@pytest.fixture(scope="module")
def client(service):
    with Client(service.url, TOKEN) as client:
        yield client


@pytest.fixture(scope="module")
def trained(client):
    return client.wait(client.submit({**TINY, "checkpoint_every": 10}).id)


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs a command line in this process, which saves a second each, in an empty folder."""
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    handlers = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}

    def run(environment, *arguments, ok=True):
        capsys.readouterr()
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as leaving:
            for name in set(os.environ) - set(environment):
                patch.delenv(name)
            for name, value in environment.items():
                patch.setenv(name, value)
            patch.setattr(sys, "argv", ["cdlgan", *map(str, arguments)])
            main()
        outcome = Outcome(leaving.value.code or 0, *capsys.readouterr())
        assert ok in (outcome.status == 0, None), outcome
        return outcome

    yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture
def cdlgan(command, service):
    def run(*arguments, ok=True, **variables):
        return command({**service.environment, **variables}, *arguments, ok=ok)

    return run
