"""`cdlgan doctor`."""

import json
import os
import socket
import sqlite3
import subprocess
import time
from contextlib import ExitStack, closing

import psycopg
import pytest

from cdlgan_cli.doctor import servers as checks
from cdlgan_cli.doctor.examination import Check, Running
from cdlgan_cli.doctor.finding import redacted
from cdlgan_store.settings import Settings
from cdlgan_store.store import open_database
from tests.service.harness import CDLGAN
from tests.service.servers import PASSWORD


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("CDLGAN_", "AWS_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("CDLGAN_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def test_it_trains_names_each_server_that_is_down_and_tells_no_secret(home, tmp_path):
    # Bound but not listening, so it refuses connections and nothing else can take it.
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        variables = {
            "CDLGAN_DATABASE_URL": f"postgresql://me:{PASSWORD}@{address}/name",
            "CDLGAN_BROKER_URL": f"redis://:{PASSWORD}@{address}/0",
            "CDLGAN_STORAGE_URL": "s3://bucket/prefix",
            "AWS_ENDPOINT_URL": f"http://{address}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": PASSWORD,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "HF_HUB_CACHE": str(tmp_path / "hub"),
        }
        command = [*CDLGAN, "doctor", "--json", "--timeout", "250"]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    found = json.loads(done.stdout)["checks"]
    assert done.returncode == 1 and "database, broker, storage" in done.stderr
    for name in ("database", "broker", "storage"):
        assert f"CDLGAN_{name.upper()}_URL" in found[name]["mend"]
        assert "refused" in found[name]["detail"] or "cannot be reached" in found[name]["detail"]
    assert found["cpu float32"]["status"] == found["cpu two ranks"]["status"] == "ok"
    assert found["cpu bfloat16"]["status"] in ("ok", "skipped")
    assert found["weights"]["status"] == "warning" and "weights fetch" in found["weights"]["mend"]
    assert PASSWORD not in done.stdout + done.stderr
    assert not home.exists() and not (tmp_path / "hub").exists()


def test_a_crash_and_a_hang_are_findings(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", PASSWORD)

    def start(name, code):
        (tmp_path / name).mkdir()
        (tmp_path / name / "torch.py").write_text(f"import os, time; {code}")
        path = os.pathsep.join([str(tmp_path / name), os.environ.get("PYTHONPATH", "")])
        check = Check(name, ("devices", "driver"), "Mend it.", os.environ | {"PYTHONPATH": path})
        return Running(check, stack)

    with ExitStack() as stack:
        hang = start("hang", "time.sleep(600)")
        crash = start("crash", "print(os.environ['HF_TOKEN'], flush=True); os.kill(os.getpid(), 9)")
        crashed = crash.finding(time.monotonic() + 100)
        hung = hang.finding(time.monotonic())
    assert crashed.status == hung.status == "failed" and crashed.mend == "Mend it."
    assert "Killed" in crashed.detail and crashed.detail.endswith("***")
    assert "No answer" in hung.detail


@pytest.mark.parametrize("password", ["hunter2", "hun@Ter2", "hunt/er:22", "hun%40ter2", "h2"])
def test_no_piece_of_a_password_is_told(monkeypatch, password):
    monkeypatch.setenv("CDLGAN_BROKER_URL", f"redis://me:{password}@host/0")
    for piece in (password, *password.replace("%40", "@").replace("/", "@").lower().split("@")):
        assert redacted(f"Bad port '{piece}'").replace("***:", "") == "Bad port '***'"


def test_an_embedded_home_is_read_and_left_as_it_was(home):
    each = checks.database, checks.broker, checks.storage
    assert [check().status for check in each] == ["ok"] * 3 and not home.exists()
    open_database(Settings.load()).engine.dispose()
    before = {path: path.read_bytes() for path in home.iterdir()}
    assert [check().status for check in each] == ["ok"] * 3
    assert {path: path.read_bytes() for path in home.iterdir()} == before

    with closing(sqlite3.connect(home / "cdlgan.db", isolation_level=None)) as connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    assert "newer cdlgan" in checks.database().detail
    (home / "cdlgan.db").write_bytes(b"damaged" * 1000)
    assert "backup" in checks.database().mend
    (home / "objects").touch()
    assert checks.storage().status == "failed"


def test_real_servers_pass_and_a_role_without_trigrams_is_told(servers, monkeypatch):
    variables = servers.variables()
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert {check().status for check in (checks.database, checks.broker, checks.storage)} == {"ok"}
    url = variables["CDLGAN_DATABASE_URL"]
    with psycopg.connect(url, autocommit=True) as owner:
        assert not owner.execute("SELECT FROM pg_tables WHERE schemaname = 'public'").fetchall()
        owner.execute(f"CREATE ROLE guest LOGIN PASSWORD '{PASSWORD}'")
        monkeypatch.setenv("CDLGAN_DATABASE_URL", url.replace("//cdlgan:", "//guest:"))
        assert "CREATE EXTENSION pg_trgm" in checks.database().mend
        owner.execute("CREATE EXTENSION pg_trgm")
        assert checks.database().status == "ok"
