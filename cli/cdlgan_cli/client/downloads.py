"""A reply saved as a file, which appears whole or not at all."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from cdlgan.formats.files import written_whole
from cdlgan_cli.client.connection import Connection
from cdlgan_cli.errors import DamagedDownload


def save(
    connection: Connection,
    path: str,
    to: Path,
    sha256: str | None = None,
    on_bytes: Callable[[int], None] = lambda done: None,
) -> Path:
    def attempt() -> None:
        digest = hashlib.sha256()
        with (
            connection.chunks(path) as chunks,
            written_whole(to) as partial,
            partial.open("wb") as file,
        ):
            for chunk in chunks:
                digest.update(chunk)
                file.write(chunk)
                on_bytes(file.tell())
            if sha256 not in (None, digest.hexdigest()):
                raise DamagedDownload(
                    f"{to.name} arrived with the wrong SHA-256, and was not saved. "
                    "If that happens again, the stored copy is damaged."
                )

    connection.retry(attempt)
    return to
