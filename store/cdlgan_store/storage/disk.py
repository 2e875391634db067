"""Room on a disk, and a reserve of it that keeps an SQLite database writable when it fills."""

import errno
import os
import shutil
from contextlib import suppress
from pathlib import Path

MIB = 2**20
_RESERVE_BYTES = 8 * MIB
# A disk that has been given its reserve back still counts as full, so only the database uses it.
_FULL_BYTES = 2 * _RESERVE_BYTES


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(folder).free


def require_room(folder: Path) -> None:
    if free_bytes(folder) < _FULL_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))


def mind_reserve(folder: Path, *, deleting: bool = False) -> None:
    """Files hold room for the database until it is needed.

    Whatever fills the disk may take the first as it is given up, so deletions have their own.
    """
    for name, is_usable in (("cdlgan.reserve", True), ("cdlgan.reserve-for-deleting", deleting)):
        # Another process may be doing the same, and the write that follows reports any real fault.
        with suppress(OSError):
            free = free_bytes(folder)
            if free < _RESERVE_BYTES and is_usable:
                (folder / name).unlink()
            elif free > 2 * _FULL_BYTES:
                with (folder / name).open("xb") as file:
                    # Zeros would take no room on a file system that compresses.
                    file.write(os.urandom(_RESERVE_BYTES))
