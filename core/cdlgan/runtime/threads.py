"""How much of the CPU this process may use."""

import os

import joblib
import psutil


def usable_cores() -> int:
    """Logical cores, within the process's affinity, CPU quota and Slurm allocation."""
    cores = int(joblib.cpu_count())
    # Not every cluster confines a job to the cores that it was given.
    given = os.environ.get("SLURM_CPUS_ON_NODE", "")
    return min(cores, max(1, int(given))) if given.isdecimal() else cores


def usable_threads() -> int:
    """For torch: OMP_NUM_THREADS, or else one for each physical core that may be used."""
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return max(1, int(asked))
    # Under a quota, joblib's own count of physical cores gives the quota, even if that is more.
    cores = usable_cores()
    return min(cores, int(psutil.cpu_count(logical=False) or cores))
