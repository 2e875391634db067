"""Throwaway Postgres, Redis and S3 (SeaweedFS) on loopback, from `scripts/services.sh`."""

import os
import random
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import boto3
import psycopg
import redis
from botocore.config import Config

_DEFAULT_PREFIX = Path(os.environ.get("TMPDIR") or "/tmp") / "cdlgan-services"
BIN = Path(os.environ.get("CDLGAN_SERVICES_PREFIX") or _DEFAULT_PREFIX) / "bin"
# Every server's password, so that a test can search logs and replies for it.
PASSWORD = "pw-5f2c9e71d4"


def are_installed():
    return all((BIN / program).exists() for program in ("postgres", "redis-server", "weed"))


def free_port():
    """Below the ephemeral range, so that it is still free when a server restarts."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def until(condition, seconds=120, *, ignoring=()):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while True:
        with suppress(*ignoring):
            if value := condition():
                return value
        assert time.monotonic() < deadline, f"still false after {seconds} s: {condition()!r}"
        time.sleep(0.05)


class Postgres:
    def __init__(self, folder, certificate, key):
        self.port, self._data = free_port(), folder / "postgres"
        # Postgres refuses to run as root.
        self._user = {"user": "nobody"} if os.geteuid() == 0 else {}
        self._data.mkdir()
        (folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._data, "nobody")
        options = ["-U", "cdlgan", "-A", "password", "-E", "UTF8", "--no-sync"]
        self._run("initdb", *options, f"--pwfile={folder / 'password'}")
        for source, name in ((certificate, "server.crt"), (key, "server.key")):
            copy = Path(shutil.copy(source, self._data / name))
            copy.chmod(0o600)
            shutil.chown(copy, self._data.owner())

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -F -l"
        self._run("pg_ctl", "-w", "-l", self._data / "log", "-o", options, "start")

    def stop(self):
        self._run("pg_ctl", "-m", "immediate", "stop")

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def url(self, name):
        return f"postgresql://cdlgan:{PASSWORD}@127.0.0.1:{self.port}/{name}?sslmode=disable"

    def _run(self, program, *arguments):
        command = [BIN / program, "-D", self._data, *arguments]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd="/", **self._user)


class Redis:
    def __init__(self, folder, certificate, key):
        self.port, self.tls_port, self._databases = free_port(), free_port(), iter(range(1000))
        self._command = [
            *(BIN / "redis-server", "--bind", "127.0.0.1", "--port", str(self.port)),
            *("--save", "", "--dir", folder, "--requirepass", PASSWORD, "--databases", "1000"),
            *("--tls-port", str(self.tls_port), "--tls-auth-clients", "no"),
            *("--tls-cert-file", certificate, "--tls-key-file", key),
        ]

    def start(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        until(lambda: redis.from_url(self._url(0)).ping(), ignoring=(redis.RedisError,))

    def stop(self):
        self._process.kill()
        self._process.wait()

    def new_database(self):
        return self._url(next(self._databases))

    def _url(self, number):
        return f"redis://:{PASSWORD}@127.0.0.1:{self.port}/{number}"


class S3:
    def __init__(self, folder):
        self.port, self._folder = free_port(), folder / "s3"
        self._folder.mkdir()
        self.variables = {
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": PASSWORD,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        self.client = boto3.Session("test", PASSWORD, region_name="us-east-1").client(
            "s3",
            endpoint_url=self.variables["AWS_ENDPOINT_URL"],
            config=Config(
                request_checksum_calculation="when_required",
                retries={"total_max_attempts": 1},
                proxies={},
            ),
        )

    def start(self):
        parts = ("master", "volume", "filer")
        ports = [*(f"{part}.port" for part in parts), *(f"{p}.port.grpc" for p in (*parts, "s3"))]
        command = [
            *(BIN / "weed", "server", "-s3", f"-dir={self._folder}", f"-s3.port={self.port}"),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.peers=none"),
            *("-master.telemetry=false", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=256"),
            *("-volume.max=100", "-volume.minFreeSpace=0"),
            *(f"-{part}.localSocket={self._folder / part}.sock" for part in ("filer", "s3")),
            *(f"-{option}={free_port()}" for option in ports),
        ]
        with (self._folder / "log").open("ab") as log:
            self._process = subprocess.Popen(
                command, env=self.variables, stdout=log, stderr=log, cwd=self._folder
            )
        until(lambda: self.client.create_bucket(Bucket="cdlgan"), ignoring=(Exception,))
        until(lambda: self.client.put_object(Bucket="cdlgan", Key="up"), ignoring=(Exception,))

    def stop(self):
        self._process.kill()
        self._process.wait()


class Servers(ExitStack):
    """All three, running while the context lasts."""

    def __enter__(self):
        with ExitStack() as stack:
            # Not under pytest's own folder, which the user that Postgres runs as cannot enter.
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cdlgan-")))
            folder.chmod(0o755)
            self.certificate, key = folder / "certificate.pem", folder / "key.pem"
            self_signed(self.certificate, key)
            self.postgres = Postgres(folder, self.certificate, key)
            self.redis = Redis(folder, self.certificate, key)
            self.s3 = S3(folder)
            for server in (self.postgres, self.redis, self.s3):
                server.start()
                stack.callback(server.stop)
            self.push(stack.pop_all())
        return self

    def variables(self):
        """Settings for a service with a database, a queue and a prefix of its own."""
        return {
            "CDLGAN_DATABASE_URL": self.postgres.new_database(),
            "CDLGAN_BROKER_URL": self.redis.new_database(),
            "CDLGAN_STORAGE_URL": f"s3://cdlgan/{uuid.uuid4().hex}",
            **self.s3.variables,
        }


def self_signed(certificate, key):
    command = [
        *(BIN / "openssl", "req", "-x509", "-nodes", "-days", "2", "-subj", "/CN=127.0.0.1"),
        *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"),
        *("-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key),
    ]
    subprocess.run(command, check=True, capture_output=True)
