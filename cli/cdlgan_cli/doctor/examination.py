"""Runs the checks side by side, so that one that crashes or hangs costs the others nothing."""

import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from cdlgan_cli.doctor.finding import Finding, redacted
from cdlgan_worker.launch import rank_environment

_MOST_DETAIL = 1000
# The rest of the time is for the GPUs that it finds.
_DRIVER_TIME_SHARE = 0.6
_REINSTALL = "Reinstall torch for this machine. If it still fails, report it with this output."


class Check(NamedTuple):
    name: str
    call: Sequence[str]
    """A module of this package, its function, and the arguments."""
    mend: str
    """For a failure that names none."""
    environment: dict[str, str]


def versions() -> dict[str, str]:
    found = {"system": platform.platform(), "python": platform.python_version()}
    for package in ("cdlgan", "torch"):
        try:
            found[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            found[package] = "not installed"
    return found


def _as_a_job(device: str) -> dict[str, str]:
    """A sick driver must not fail the CPU's checks."""
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    return rank_environment(None) | hidden | {"OMP_NUM_THREADS": "1"}


def _of_device(device: str) -> Iterator[Check]:
    environment = _as_a_job(device)
    for precision, mend in (
        ("float32", _REINSTALL),
        ("bfloat16", "Train with precision: float32, and report it with this output."),
    ):
        call = "devices", "steps", device, precision
        yield Check(f"{device} {precision}", call, mend, environment)
    if device.startswith("cuda"):
        yield Check(f"{device} graph", ("devices", "graph", device), _REINSTALL, environment)


def _two_ranks(kind: str) -> Check:
    mend = "Until it is mended, train with resources.processes: 1. " + (
        "Give a container more shared memory (--shm-size), or try NCCL_P2P_DISABLE=1."
        if kind == "cuda"
        else "Let processes connect to each other over loopback."
    )
    return Check(f"{kind} two ranks", ("devices", "two_ranks", kind), mend, _as_a_job(kind))


def _of_servers() -> Iterator[Check]:
    for name, mend in {
        "database": "Check CDLGAN_DATABASE_URL, and that its server runs and lets this user in.",
        "broker": "Check CDLGAN_BROKER_URL, and that its server runs. Without it jobs start later.",
        "storage": "Check CDLGAN_STORAGE_URL. For S3, also the AWS_* variables, that the bucket "
        "exists, and the rights to list, put, get and delete.",
    }.items():
        yield Check(name, ("servers", name), mend, dict(os.environ))
    mend, offline = "Run `cdlgan weights fetch`.", os.environ | {"HF_HUB_OFFLINE": "1"}
    yield Check("weights", ("weights", "weights"), mend, offline)


class Running:
    """`stack` ends the check's processes, and removes its files."""

    def __init__(self, check: Check, stack: ExitStack) -> None:
        self.check, self._started = check, time.monotonic()
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        self._answer, self._log = Path(folder, "answer"), Path(folder, "log")
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "cdlgan_cli.doctor.probe", self._answer, *check.call],
                env=check.environment | {"TMPDIR": folder},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        stack.callback(self._end)

    def finding(self, deadline: float) -> Finding:
        try:
            status = self._process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            mend = f"On a slow or busy machine, raise --timeout. Otherwise: {self.check.mend}"
            seconds = deadline - self._started
            return Finding("failed", f"No answer in {seconds:.0f} s.", mend)
        finally:
            self._end()
        if status or not self._answer.exists():
            ending = signal.strsignal(-status) if status < 0 else f"status {status}"
            last_lines = redacted(self._log.read_text(errors="replace"))[-_MOST_DETAIL // 2 :]
            found = Finding("failed", f"The check crashed ({ending}). {last_lines}")
        else:
            found = Finding(*json.loads(self._answer.read_bytes()))
        return found._replace(
            detail=" ".join(redacted(found.detail).split())[:_MOST_DETAIL],
            mend=found.mend or (self.check.mend if found.status == "failed" else None),
        )

    def _end(self) -> None:
        assert self._process.stdin
        if not self._process.stdin.closed:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.stdin.close()
            # One that is stuck in a driver does not end even now.
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(0.1)


def examine(seconds: float) -> Iterator[tuple[str, Finding]]:
    started = time.monotonic()
    with ExitStack() as stack:
        mend = f"Check that nvidia-smi works, if this machine has NVIDIA GPUs. {_REINSTALL}"
        driver = Running(Check("driver", ("devices", "driver"), mend, _as_a_job("cuda")), stack)
        checks = [*_of_servers(), *_of_device("cpu"), _two_ranks("cpu")]
        running = [Running(check, stack) for check in checks]

        found = driver.finding(started + _DRIVER_TIME_SHARE * seconds)
        checks = [check for device in found.devices for check in _of_device(device)]
        checks += [_two_ranks("cuda")] if len(found.devices) > 1 else []
        running += [Running(check, stack) for check in checks]
        yield "driver", found
        for each in running:
            yield each.check.name, each.finding(started + seconds)
