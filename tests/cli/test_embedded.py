"""Commands that find the embedded service, or start it."""

import json
import os
import re
import signal
import socket
import subprocess
import sys

import pytest
from PIL import Image

from cdlgan.formats.checkpoint import read_header
from cdlgan_cli.client import Client
from cdlgan_cli.local.discovery import NoneRunning
from tests.cli.helpers import SMALL, picture_folder, start, without
from tests.service.harness import Service
from tests.service.servers import until


@pytest.fixture
def machine(tmp_path):
    """A home with nothing running in it, and no address or key set."""
    with Service(tmp_path / "machine") as service:
        service.environment = without(service.environment, "CDLGAN_URL", "CDLGAN_TOKEN")
        yield service


def was_called(listener):
    listener.setblocking(False)
    try:
        listener.accept()[0].close()
    except BlockingIOError:
        return False
    return True


def test_help_loads_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "cdlgan_cli", "train", "--help"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in shown.stderr.splitlines()}
    assert "typer" in loaded and "--time" in shown.stdout
    assert not loaded & {"torch", "numpy", "httpx", "sqlalchemy", "cdlgan.specs"}


def test_the_home_key_goes_only_to_the_home_service(machine, command):
    api = machine.spawn("api", "--port", str(machine.port))
    machine.wait_until_up(api)
    here = machine.environment
    assert command(here, "status", "--json").json["url"] == machine.url
    named = {**here, "CDLGAN_URL": f"http://localhost:{machine.port}/"}
    assert command(named, "status", "--json").json["key"]["role"] == "admin"

    with socket.create_server(("127.0.0.1", 0)) as other:
        url = f"http://127.0.0.1:{other.getsockname()[1]}"
        refused = command({**here, "CDLGAN_URL": url}, "status", ok=False)
        assert "Set CDLGAN_TOKEN" in refused.error
        command({**here, "HTTP_PROXY": url, "ALL_PROXY": url}, "workers")
        assert not was_called(other)

    api.kill()
    api.wait()
    with socket.create_server(("127.0.0.1", machine.port)) as successor:
        assert "Set CDLGAN_TOKEN" in command(named, "status", ok=False).error
        assert "cdlgan up" in command(here, "status", ok=False).error
        assert not was_called(successor)
    assert "No answer" in command({**named, "CDLGAN_TOKEN": "x"}, "workers", ok=False).error


def test_no_service_is_started_on_a_shared_database(machine, command, tmp_path):
    shared = {**machine.environment, "CDLGAN_DATABASE_URL": f"sqlite:///{tmp_path}/team.db"}
    assert "set CDLGAN_URL" in command(shared, "jobs", "list", ok=False).error
    assert not (tmp_path / "team.db").exists()


def test_train_is_interrupted_and_resumed_by_the_same_line(machine, command, monkeypatch, tmp_path):
    folder = picture_folder(tmp_path / "My Photos", classes=" ")
    line = ("train", ".", "--steps", 400, "--method", "plain", *SMALL, "--json")
    line += ("--set", "evaluation=null")
    monkeypatch.setenv("CDLGAN_HOME", str(machine.home))
    monkeypatch.delenv("CDLGAN_URL", raising=False)
    monkeypatch.delenv("CDLGAN_TOKEN", raising=False)
    with start(machine.environment, folder, *line) as first, Client() as client:
        id = next(m[1] for text in first.stderr if (m := re.match(r"Started job (.*?):", text)))
        until(lambda: client.job(id).progress.step)
        os.killpg(first.pid, signal.SIGINT)
        out, err = first.communicate()
    assert (first.returncode, out) == (130, "")
    assert f"Job {id} is paused at step" in err and "same command" in err
    assert not machine.processes()
    with pytest.raises(NoneRunning):
        Client(retry_seconds=0).me()

    monkeypatch.chdir(folder)
    job = command(machine.environment, *line).json
    assert (job["id"], job["attempt"], job["spec"]["method"]) == (id, 2, "plain")
    assert job["spec"]["dataset"].startswith("my-photos-")
    # Beside the pictures, where the next run will not take the grid for one of them.
    assert job["files"]["grid"] == str(tmp_path / id / "samples.png")
    assert Image.open(job["files"]["grid"]).mode == "RGB"
    assert read_header(tmp_path / id / "generator.safetensors").step == 400

    logs = command(machine.environment, "jobs", "logs", id, "--json")
    starts = re.findall(r"from step (\d+)", json.dumps(logs.json))
    assert starts[0] == "0" and 0 < int(starts[1]) < 400


def test_demo_keeps_to_itself(machine, tmp_path):
    (tmp_path / "here").mkdir()
    (tmp_path / "temporary").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as own_server:
        address = f"127.0.0.1:{own_server.getsockname()[1]}"
        environment = {
            **machine.environment,
            "CDLGAN_URL": f"http://{address}",
            "CDLGAN_DATABASE_URL": f"postgresql://{address}/team",
            "CELERY_BROKER_URL": f"redis://{address}",
            "HTTP_PROXY": f"http://{address}",
            "HTTPS_PROXY": f"http://{address}",
            "TMPDIR": str(tmp_path / "temporary"),
        }
        with start(environment, tmp_path / "here", "demo", "--steps", 3) as demo:
            out, err = demo.communicate()
        assert demo.returncode == 0, err
        assert not was_called(own_server)
    assert re.search(r"fd_classifier \d.* 1,797 samples.*only at the same counts", out)
    assert "100% 3/3" in err and "warning" not in err
    assert [Image.open(path).format for path in (tmp_path / "here").iterdir()] == ["PNG"]
    assert (tmp_path / "here" / "cdlgan-demo.png").exists()
    assert not machine.processes() and not machine.home.exists()
    assert not list((tmp_path / "temporary").glob("cdlgan*"))
