import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from importlib.metadata import requires
from pathlib import Path
from string import Template

import httpx
import pytest
from packaging.requirements import Requirement
from PIL import Image

from cdlgan_cli.client import Client
from cdlgan_store.settings import Settings
from cdlgan_worker.worker import HAND_BACK_SECONDS
from tests.cli.helpers import picture_folder
from tests.deploy.stack import ROOT, SECRETS, Stack, compose_config, instructions, services_of
from tests.service.harness import TINY
from tests.service.servers import BIN

OPERATIONS = ROOT / "docs" / "operations.md"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


@pytest.fixture(scope="module")
def secrets(tmp_path_factory):
    """Made by the very lines that the operations page gives."""
    if not (BIN / "docker-compose").exists():
        missing = pytest.fail if os.environ.get("CDLGAN_REQUIRE_SERVICES") == "1" else pytest.skip
        missing("docker-compose and the servers are not installed. Run scripts/services.sh.")
    folder = tmp_path_factory.mktemp("secrets")
    recipe = re.search(r"^\(umask.*?> \.env\)$", OPERATIONS.read_text(), re.M | re.S)[0]
    shell = {"cwd": folder, "env": {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}}
    subprocess.run(["sh", "-c", recipe], check=True, **shell)
    assert subprocess.run(["sh", "-c", recipe], capture_output=True, **shell).returncode
    assert (folder / ".env").stat().st_mode & 0o077 == 0
    return dict(line.split("=") for line in (folder / ".env").read_text().splitlines())


@pytest.mark.parametrize("name", SECRETS)
def test_no_secret_has_a_default(secrets, name):
    config = compose_config({**secrets, name: ""})
    assert config.returncode and name in config.stderr


def test_the_shape_of_the_deployment(secrets):
    given = {**secrets, "CDLGAN_LEASE_SECONDS": "12", "CDLGAN_WEBHOOK_SECRET": "whsec_signs"}
    services = services_of(given, "--profile=gpu")
    assert set(services) - set(services_of(secrets)) == {"gpu-worker"}
    published = {name: service["ports"] for name, service in services.items() if "ports" in service}
    assert {name: [port["host_ip"] for port in ports] for name, ports in published.items()} == {
        "api": ["127.0.0.1"]
    }
    for name, service in services.items():
        assert ("healthcheck" in service) == (name not in ("migrate", "bucket"))
        for secret in ("CDLGAN_TOKEN", "CDLGAN_WEBHOOK_SECRET"):
            assert (given[secret] in str(service)) == (name == "api")
    for worker in (services["worker"], services["gpu-worker"]):
        assert int(worker["stop_grace_period"].removesuffix("s")) >= HAND_BACK_SECONDS + 10
        assert worker["environment"]["CDLGAN_LEASE_SECONDS"] == "12"
    build = services["gpu-worker"]["build"]
    [base] = instructions(build["dockerfile"], "FROM")
    assert build["additional_contexts"] == {base: "service:worker"}


def test_workers_get_what_is_set_and_nothing_for_what_is_not(secrets, tmp_path):
    given = {"OMP_NUM_THREADS": "3", "CUDA_VISIBLE_DEVICES": "1", "HF_TOKEN": "hf_private"}
    unset = services_of(secrets, "--profile=gpu")
    services = services_of({**secrets, **given, "WEIGHTS_FOLDER": str(tmp_path)}, "--profile=gpu")
    assert "hf_private" not in str(services["api"])
    for name in ("worker", "gpu-worker"):
        assert given.items() <= services[name]["environment"].items()
        assert {unset[name]["environment"].get(variable) for variable in given} == {None}
        weights = services[name]["volumes"][-1]
        assert (weights["type"], weights["source"]) == ("bind", str(tmp_path))
        assert weights["read_only"] and unset[name]["volumes"][-1]["type"] == "volume"


def test_the_operations_page_lists_every_setting():
    rows = re.findall(r"^\| `CDLGAN_(\w+)`", OPERATIONS.read_text(), re.M)
    assert {row.lower() for row in rows} == {*Settings.model_fields, "inception_weights"}


def test_images_have_the_tested_torch_and_nothing_brings_it_into_the_apis(secrets):
    [pins] = [line for line in instructions("Dockerfile", "RUN") if "torch" in line]
    arguments = dict(line.split("=") for line in instructions("Dockerfile", "ARG") if "=" in line)
    pins = Template(pins).safe_substitute(arguments)
    declared = {each.name: each for each in map(Requirement, PROJECT["dependencies"])}
    for name in ("torch", "torchvision"):
        assert re.search(rf" {name}==(\S+)", pins)[1] in declared[name].specifier
    assert services_of(secrets)["api"]["build"]["dockerfile"] == "Dockerfile.api"

    listed = subprocess.check_output([sys.executable, ROOT / "deploy/api_requirements.py"])
    wanted, reached = list(map(Requirement, listed.decode().splitlines())), set()
    for package in wanted:
        if package.name not in reached:
            reached.add(package.name)
            for needed in map(Requirement, requires(package.name) or ()):
                extras = ({"extra": extra} for extra in ("", *package.extras))
                if not needed.marker or any(map(needed.marker.evaluate, extras)):
                    wanted.append(needed)
    assert {"fastapi", "kombu"} < reached and "torch" not in reached


@pytest.mark.parametrize("dockerfile", ["Dockerfile", "Dockerfile.api"])
def test_the_image_copies_all_that_the_wheel_needs(tmp_path, dockerfile):
    assert int(instructions(dockerfile, "USER")[-1]) != 0
    allowed = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M)
    for *sources, target in map(str.split, instructions(dockerfile, "COPY")):
        folder = tmp_path / target.strip("/")
        folder.mkdir(parents=True, exist_ok=True)
        for source in sources:
            assert source in allowed
            if (ROOT / source).is_dir():
                shutil.copytree(ROOT / source, folder, dirs_exist_ok=True)
            else:
                shutil.copy(ROOT / source, folder)
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel"]
    subprocess.run(build, cwd=tmp_path / "src", check=True, capture_output=True)
    names = zipfile.ZipFile(next(tmp_path.glob("src/dist/*.whl"))).namelist()
    packages = {path.parent.name for path in ROOT.glob("*/cdlgan*/__init__.py")}
    assert {f"{package}/__init__.py" for package in packages} < set(names)
    assert "cdlgan_store/migrations/env.py" in names


def test_the_files_own_commands_run_a_job(secrets):
    services = services_of(secrets)
    # Not under pytest's own folder, which the user that Postgres runs as cannot enter.
    with tempfile.TemporaryDirectory() as name, Stack(services, folder := Path(name)) as stack:
        folder.chmod(0o755)
        assert not any(stack.is_healthy(n) for n in services if "healthcheck" in services[n])
        stack.up()
        stack.wait_until_healthy("api")
        with Client(f"http://127.0.0.1:{stack.ports['8000']}", secrets["CDLGAN_TOKEN"]) as client:
            assert client.readiness().status == "ready"
            client.upload("noise", picture_folder(folder / "pictures"))
            job = client.wait(client.submit({**TINY, "dataset": "noise"}).id)
            grid = next(client.artifacts(job.id, "grid"))
            assert Image.open(client.download(job.id, grid.name, folder / "grid")).mode == "RGB"

        anonymous = httpx.get(f"http://127.0.0.1:{stack.ports['8333']}/cdlgan", trust_env=False)
        assert anonymous.status_code == 403
        # The index of the objects is in the volume too, and not left in the container.
        assert [path.name for path in (folder / "seaweedfs").iterdir()] == ["volume"]
        # Every `docker compose up` runs these again.
        assert [step.wait(120) for step in map(stack.start, ("migrate", "bucket"))] == [0, 0]

        assert stack.is_healthy("worker")
        stack.running["worker"].terminate()
        assert stack.running["worker"].wait(40) == 0
        assert not stack.is_healthy("worker")
        logs = "".join(log.read_text() for log in folder.glob("*.log"))
        assert not [name for name, secret in secrets.items() if secret in logs]
