"""The compose file's services as processes on loopback, with no container engine.

Commands, health checks and variables are the file's and the Dockerfile's own. Only host names,
ports and volume paths are mapped. The images' entry points are stood in for.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

from deploy.api_requirements import ONLY_FOR_RANKS
from tests.service.servers import BIN, free_port, until

ROOT = Path(__file__).parents[2]
SECRETS = ("CDLGAN_TOKEN", "POSTGRES_PASSWORD", "REDIS_PASSWORD", "S3_SECRET_KEY")


def compose_config(variables, *options):
    command = [
        BIN / "docker-compose",
        "--env-file",
        os.devnull,
        *options,
        "config",
        "--format=json",
    ]
    return subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)


def services_of(variables, *options):
    config = compose_config(variables, *options)
    assert config.returncode == 0 and not config.stderr, config.stderr
    return json.loads(config.stdout)["services"]


def instructions(dockerfile, keyword):
    return re.findall(rf"^{keyword} (.*)", (ROOT / dockerfile).read_text(), re.MULTILINE)


class Stack:
    def __init__(self, services, folder):
        self.services, self.folder, self.running = services, folder, {}
        self.ports = {port: str(free_port()) for port in ("5432", "6379", "8333", "8000")}

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        for name, process in reversed(self.running.items()):
            # Postgres alone has children, which it ends on SIGQUIT.
            process.send_signal(3 if name == "postgres" else 9)
            process.wait()
        if failure:
            print(*(f"--- {log.name}\n{log.read_text()}" for log in self.folder.glob("*.log")))

    def up(self):
        needs = {name: service.get("depends_on", {}) for name, service in self.services.items()}
        for name in TopologicalSorter(needs).static_order():
            for other, need in needs[name].items():
                if need["condition"] == "service_healthy":
                    self.wait_until_healthy(other)
                else:
                    assert self.running[other].wait(120) == 0
            self.start(name)

    def start(self, name):
        command = [self._mapped(name, word) for word in self.services[name]["command"]]
        options = self._options(name)
        if name == "postgres":
            self._as_the_postgres_image(options)
        if name == "seaweedfs":
            command = ["weed", *command, *self._seaweed_addresses()]
        with (self.folder / f"{name}.log").open("ab") as log:
            self.running[name] = subprocess.Popen(command, stdout=log, stderr=log, **options)
        return self.running[name]

    def is_healthy(self, name):
        kind, *words = self.services[name]["healthcheck"]["test"]
        assert kind == "CMD"
        command = [self._mapped(name, word) for word in words]
        return not subprocess.run(command, capture_output=True, **self._options(name)).returncode

    def wait_until_healthy(self, name):
        until(lambda: self.running[name].poll() is not None or self.is_healthy(name))
        assert self.running[name].poll() is None

    def _mapped(self, name, text):
        text = re.sub(r"\b(postgres|redis|seaweedfs)(?=:\d)|0\.0\.0\.0", "127.0.0.1", text)
        text = re.sub(rf"\b({'|'.join(self.ports)})\b", lambda port: self.ports[port[0]], text)
        return re.sub(r"(/var/lib/\w+|/data)\b", str(self.folder / name / "volume"), text)

    def _options(self, name):
        service, own = self.services[name], self.folder / name
        (own / "volume").mkdir(parents=True, exist_ok=True)
        built = instructions(service["build"]["dockerfile"], "ENV") if "build" in service else []
        given = dict(line.split("=", 1) for line in built) | service.get("environment", {})
        environment = {
            **{key: self._mapped(name, value) for key, value in given.items() if value},
            "PATH": os.pathsep.join(
                [str(Path(sys.executable).parent), str(BIN), os.environ["PATH"]]
            ),
            "HOME": str(own),
            "OMP_NUM_THREADS": "1",
        }
        paths = [os.environ.get("PYTHONPATH")]
        if service.get("build", {}).get("dockerfile") == "Dockerfile.api":
            # As in that image, importing any of these fails.
            absent = [package.replace("-", "_") for package in ONLY_FOR_RANKS]
            hide = f"import sys; sys.modules.update(dict.fromkeys({absent}))"
            (own / "sitecustomize.py").write_text(hide)
            paths.append(str(own))
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        options = {"env": environment, "cwd": own, "stdin": subprocess.DEVNULL}
        if name == "postgres":
            environment |= {"PGDATA": str(own / "volume"), "PGPORT": self.ports["5432"]}
            options |= {"user": "nobody"} if os.geteuid() == 0 else {}
        return options

    def _as_the_postgres_image(self, options):
        """Makes the user and the database that the variables name."""
        given, own = options["env"], options["cwd"]
        (own / "password").write_text(given["POSTGRES_PASSWORD"])
        if "user" in options:
            shutil.chown(given["PGDATA"], options["user"])
        initdb = ["initdb", "-U", given["POSTGRES_USER"], "--pwfile=password", "--no-sync"]
        initdb += ["-A", "scram-sha-256", "-E", "UTF8", "-c", "unix_socket_directories="]
        subprocess.run(initdb, check=True, capture_output=True, **options)
        subprocess.run(
            ["postgres", "--single", "postgres"],
            input=f"CREATE DATABASE {given['POSTGRES_DB']}\n".encode(),
            check=True,
            capture_output=True,
            **{**options, "stdin": None},
        )

    def _seaweed_addresses(self):
        """Those that a container would have had to itself."""
        parts = ("master", "volume", "filer")
        return [
            *(f"-{part}.port={free_port()}" for part in parts),
            *(f"-{part}.port.grpc={free_port()}" for part in (*parts, "s3")),
            *(f"-{part}.localSocket={self.folder / part}.sock" for part in ("filer", "s3")),
        ]
