"""Tells a fault of this machine from a fault of a job, so that a sick worker fails no jobs."""

import errno
import io
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from cdlgan_store.jobs.outcomes import OUT_OF_MEMORY, Outcome
from cdlgan_store.storage import disk
from cdlgan_store.storage.objects import StorageError
from cdlgan_store.store import Store
from cdlgan_worker.clock import awake_seconds
from cdlgan_worker.launch import rank_environment, without_secrets

# A job that fills this much is itself too large, and must not stop one worker after another.
_AMPLE_BYTES = 1024 * disk.MIB
# The job that needed more room may have been cancelled since.
_TRY_AGAIN_SECONDS = 60
_RECHECK_SECONDS = 5
_PROBE_SECONDS = 120
_NO_ROOM = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))
_PROBE = """
import sys, torch, cdlgan_worker.rank
kind, share = sys.argv[1], float(sys.argv[2])
for index in range(max(1, torch.cuda.device_count())):
    device = torch.device(kind, index)
    torch.ones(8, device=device).sum().item()
    if kind == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        if free < share * total:
            sys.exit("Another program holds most of a GPU's memory.")
"""

# Says what is wrong, if anything is.
Check = Callable[[], str | None]


class Health:
    def __init__(self, store: Store, scratch: Path) -> None:
        self._objects = store.objects
        stored = store.objects.in_place("")
        self._folders = [scratch, store.settings.home, *([stored] if stored else [])]
        self._fault: tuple[Check, str] | None = None

    def trouble(self) -> str | None:
        """Why this worker should take no job now. Quick."""
        fault = self._fault
        return self.disk_trouble() or (fault[1] if fault else None)

    def disk_trouble(self) -> str | None:
        for folder in self._folders:
            try:
                disk.require_room(folder)
                with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
                    file.write(b"probe")
            except OSError as error:
                if error.strerror in _NO_ROOM:
                    return f"Its disk is full. Make room in {folder}."
                return f"It cannot write in {folder}: {error.strerror}."
        return None

    def examine(
        self, outcome: Outcome, device: str, variables: Mapping[str, str], *, disk_was_full: bool
    ) -> str | None:
        """The fault of this machine that ended an attempt, if any. Its files must be gone."""
        reason, checks = outcome.reason or "", list[Check]()
        if trouble := self.disk_trouble():
            return trouble
        if disk_was_full or (outcome.kind == "crashed" and any(w in reason for w in _NO_ROOM)):
            until = awake_seconds() + _TRY_AGAIN_SECONDS
            checks.append(partial(self._too_little_room, self._free_bytes(), until))
        if outcome.kind == "crashed":
            checks += [self._storage_trouble, partial(_device_trouble, device, variables, 0)]
        elif reason.startswith(OUT_OF_MEMORY) and device == "cuda":
            checks.append(partial(_device_trouble, device, variables, 0.5))
        for check in checks:
            if trouble := check():
                self._fault = check, trouble
                return trouble
        return None

    def recheck_forever(self) -> None:
        while True:
            time.sleep(_RECHECK_SECONDS)
            if (fault := self._fault) and not self.disk_trouble() and not fault[0]():
                self._fault = None

    def _free_bytes(self) -> int:
        return min(map(disk.free_bytes, self._folders))

    def _too_little_room(self, was_free: int, until: float) -> str | None:
        if self._free_bytes() >= min(2 * was_free, _AMPLE_BYTES) or awake_seconds() > until:
            return None
        return (
            f"Its disk is full: {was_free // disk.MIB} MiB was too little for a job. "
            f"Make room in {min(self._folders, key=disk.free_bytes)}."
        )

    def _storage_trouble(self) -> str | None:
        key = f"probe-{secrets.token_hex(8)}"
        try:
            self._objects.check()
            self._objects.put(key, io.BytesIO(b"probe"))
            self._objects.delete(key)
        except (StorageError, OSError) as error:
            return f"It cannot use storage. {error}"
        return None


def _device_trouble(device: str, variables: Mapping[str, str], free_share: float) -> str | None:
    """Does the least that any rank does."""
    try:
        probe = subprocess.run(
            [sys.executable, "-P", "-c", _PROBE, device, str(free_share)],
            env={**rank_environment(None), **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"It cannot run torch on {device}: no answer in {_PROBE_SECONDS} s."
    except OSError as error:
        return f"It cannot start a process: {error.strerror}."
    if not probe.returncode:
        return None
    last_line = probe.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return f"It cannot run torch on {device}. {without_secrets(last_line)}"
