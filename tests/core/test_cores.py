import os
import subprocess
import sys

import pytest

from cdlgan.runtime.threads import usable_threads

QUOTA_OF_ONE_CORE = (
    "mount -t tmpfs none /sys/fs/cgroup && echo '100000 100000' > /sys/fs/cgroup/cpu.max"
    ' && exec "$@"'
)


def test_a_containers_quota_limits_the_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    contained = [
        "env",
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        QUOTA_OF_ONE_CORE,
        "sh",
    ]
    if os.cpu_count() < 2 or subprocess.run([*contained, "true"]).returncode:
        pytest.skip("This needs two cores, and mounts of the user's own.")
    ask = "from cdlgan.runtime.threads import *; print(usable_cores(), usable_threads())"
    assert subprocess.check_output([*contained, sys.executable, "-c", ask]).split() == [b"1", b"1"]


def test_threads_that_are_asked_for_are_given(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "77")
    assert usable_threads() == 77
