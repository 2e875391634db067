"""`manifest.json`, which says where each of a set of samples came from.

It is one JSON document. Its first line holds all but the two long lists, `files` and `dropped`,
so that it can be written as samples stream by, and recognised without parsing the rest.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import IO, Any, Literal

from pydantic import BaseModel, ValidationError

from cdlgan.errors import DatasetError

FORMAT_VERSION = 1
MANIFEST_FILE = "manifest.json"
_START = b'{"format": "cdlgan-samples"'


class ManifestHead(BaseModel):
    format: Literal["cdlgan-samples"] = "cdlgan-samples"
    format_version: int = FORMAT_VERSION
    weights_sha256: str
    step: int
    truncation: float
    classes: tuple[str, ...]
    folders: dict[str, str]
    """The true name of the class in each folder."""


class Manifest:
    """Keeps its rows on the disk."""

    def __init__(self, head: ManifestHead, lists: dict[str, IO[bytes]]) -> None:
        self.head, self._lists = head, lists

    def add(self, to: Literal["files", "dropped"], row: dict[str, Any]) -> None:
        rows = self._lists[to]
        rows.write((b",\n" if rows.tell() else b"\n") + json.dumps(row).encode())

    def write(self, file: IO[bytes]) -> None:
        file.write(json.dumps(self.head.model_dump())[:-1].encode())
        for name, rows in self._lists.items():
            file.write(f'\n, "{name}": ['.encode())
            rows.seek(0)
            shutil.copyfileobj(rows, file)
            file.write(b"]")
        file.write(b"}\n")


@contextmanager
def new_manifest(head: ManifestHead) -> Iterator[Manifest]:
    with TemporaryFile() as files, TemporaryFile() as dropped:
        yield Manifest(head, {"files": files, "dropped": dropped})


def is_manifest(start: bytes) -> bool:
    return start.startswith(_START)


def read_head(content: bytes) -> ManifestHead:
    try:
        head = ManifestHead.model_validate_json(content[: content.find(b"\n")] + b"}")
    except ValidationError:
        raise DatasetError(f"{MANIFEST_FILE} is damaged or too new. Remove it.") from None
    if head.format_version > FORMAT_VERSION:
        raise DatasetError(f"{MANIFEST_FILE} was written by a newer cdlgan. Upgrade to open it.")
    return head
