"""A reply saved as a file, which appears whole or not at all."""

import hashlib
import shutil
import zipfile
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from cdlgan.errors import CdlganError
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


def unpack(fetch: Callable[[Path], object], folder: Path) -> Path:
    """Fills a new or empty folder from the zip that `fetch` saves, once all of that is read."""
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", suffix=".partial", dir=folder) as scratch:
        fetch(packed := Path(scratch, "packed.zip"))
        (files := Path(scratch, "files")).mkdir()
        # zipfile makes no links, and keeps every name inside the folder.
        with zipfile.ZipFile(packed) as archive:
            archive.extractall(files)
        if any(entry.name != Path(scratch).name for entry in folder.iterdir()):
            raise CdlganError(f"{folder} is not empty, so nothing was put there. Name a new one.")
        for entry in list(files.iterdir()):
            shutil.move(entry, folder)
    return folder
