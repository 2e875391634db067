"""What this machine can offer, and how other machines reach it."""

import json
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import psutil
from sqlalchemy import make_url

from cdlgan.runtime.threads import usable_cores, usable_threads
from cdlgan_store.settings import Settings

# Only torch knows which devices it can use, and the worker stays small by not loading it.
_PROBE = """
import json
from cdlgan.runtime.device import find_devices
print(json.dumps(find_devices()))
"""
_PROBE_SECONDS = 100


@dataclass(frozen=True)
class Hardware:
    cores: int
    threads: int
    """What one job's ranks share."""
    gpus: dict[str, str]
    """Each GPU's UUID, and its name in CUDA_VISIBLE_DEVICES."""
    mps: bool
    problems: Sequence[str] = ()
    """Why GPUs of this machine are not offered, each with its mend."""

    @classmethod
    def detect(cls) -> "Hardware":
        may_have_gpu = shutil.which("nvidia-smi") or sys.platform == "darwin"
        uuids, mps, problems = _probe() if may_have_gpu else ({}, False, [])
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = {uuid: visible.split(",")[int(i)] if visible else i for i, uuid in uuids.items()}
        return cls(usable_cores(), usable_threads(), gpus, mps, problems)


def _probe() -> tuple[dict[str, str], bool, list[str]]:
    """A driver can also crash or hang the process that asks. The CPU is still worth offering."""
    command = [sys.executable, "-P", "-c", _PROBE]
    try:
        probe = subprocess.run(command, capture_output=True, timeout=_PROBE_SECONDS)
    except subprocess.TimeoutExpired:
        cause = f"no answer in {_PROBE_SECONDS} s"
    else:
        if not probe.returncode:
            uuids, mps, problems = json.loads(probe.stdout.splitlines()[-1])
            return uuids, mps, problems
        last_line = probe.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        cause = last_line or f"it ended with status {probe.returncode}"
    return {}, False, [f"No GPU is used, as torch cannot list them ({cause}). Check the driver."]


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
