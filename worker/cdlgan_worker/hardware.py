"""What this machine can offer, and how other machines reach it."""

import json
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import dataclass

import psutil
from sqlalchemy import make_url

from cdlgan.runtime.threads import usable_cores, usable_threads
from cdlgan_store.errors import SetupError
from cdlgan_store.settings import Settings

# Only torch knows which devices it can use, and the worker stays small by not loading it.
_PROBE = """
import json, torch
gpus = [str(torch.cuda.get_device_properties(i).uuid) for i in range(torch.cuda.device_count())]
print(json.dumps([gpus, torch.backends.mps.is_available()]))
"""


@dataclass(frozen=True)
class Hardware:
    cores: int
    threads: int
    """What one job's ranks share."""
    gpus: dict[str, str]
    """Each GPU's UUID, and its name in CUDA_VISIBLE_DEVICES."""
    mps: bool

    @classmethod
    def detect(cls) -> "Hardware":
        uuids, mps = [], False
        if shutil.which("nvidia-smi") or sys.platform == "darwin":
            probe = subprocess.run([sys.executable, "-P", "-c", _PROBE], capture_output=True)
            if probe.returncode:
                raise SetupError(
                    "torch cannot list the GPUs. Mend the driver, or hide them by setting "
                    f"CUDA_VISIBLE_DEVICES to nothing. {probe.stderr.decode()[-500:]}"
                )
            uuids, mps = json.loads(probe.stdout.splitlines()[-1])
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        names = visible.split(",") if visible else map(str, range(len(uuids)))
        return cls(usable_cores(), usable_threads(), dict(zip(uuids, names, strict=False)), mps)


def own_address(settings: Settings) -> str:
    """Every worker reaches the database, so the route to it is likely one that they share."""
    if settings.worker_address:
        return socket.gethostbyname(settings.worker_address)
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        # Connecting a datagram socket only looks up the route. Nothing is sent.
        probe.connect((make_url(settings.database).host or "127.0.0.1", 1))
        return str(probe.getsockname()[0])


def interface_of(address: str) -> str | None:
    for interface, addresses in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in addresses):
            return str(interface)
    return None


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])
