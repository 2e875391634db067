"""How a client finds the service, and which key it may send there.

A server on this machine keeps a note in `$CDLGAN_HOME/running`, locked for as long as it lives.
The note of a killed server is unlocked, so its key never goes to whoever has the port next.
"""

import fcntl
import json
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from cdlgan.errors import CdlganError
from cdlgan.formats.files import written_whole
from cdlgan_cli.errors import Unreachable
from cdlgan_store.settings import Settings

FORMAT_VERSION = 1
_KEY_SECONDS = 30


class Address(NamedTuple):
    url: str
    token: str


class NoneRunning(Unreachable):
    """No URL was given, and no server of this home is running."""


@contextmanager
def announced(settings: Settings, host: str, port: int) -> Iterator[None]:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    note = {"format_version": FORMAT_VERSION, "url": url, "key_in_file": not settings.token}
    path = settings.home / "running" / f"{uuid.uuid4().hex}.json"
    with ExitStack() as stack:
        try:
            settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            with written_whole(path) as partial:
                partial.write_text(json.dumps(note))
                fcntl.flock(stack.enter_context(partial.open()), fcntl.LOCK_EX)
        except OSError as error:
            raise CdlganError(f"CDLGAN_HOME cannot be written: {error}") from None
        stack.callback(path.unlink, missing_ok=True)
        yield


def running_servers(home: Path) -> dict[str, bool]:
    """Each live server's URL, and whether its key is in the home folder."""
    found = {}
    for path in sorted(home.glob("running/*.json")):
        with suppress(FileNotFoundError), path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                note = json.load(file)
                found[note["url"]] = note["key_in_file"]
            else:
                path.unlink()
    return found


def locate(url: str | None = None, token: str | None = None) -> Address:
    """What is not given comes from `CDLGAN_URL` and `CDLGAN_TOKEN`, then from the home folder."""
    url = (url or os.environ.get("CDLGAN_URL", "")).strip().rstrip("/")
    token = (token or os.environ.get("CDLGAN_TOKEN", "")).strip()
    if url and not url.lower().startswith(("http://", "https://")):
        raise CdlganError("CDLGAN_URL must start with http:// or https://.")
    if not (token.isascii() and token.isprintable()):
        raise CdlganError("CDLGAN_TOKEN holds characters that no key has. Copy it again.")
    if url and token:
        return Address(url, token)
    settings = Settings.load()
    running = running_servers(settings.home)
    if not url and not running:
        raise NoneRunning("No service is running. Start one with `cdlgan up`, or set CDLGAN_URL.")
    # `localhost` may lead to ::1, where another program could be listening.
    own_url = url.replace("//localhost:", "//127.0.0.1:") or next(iter(running))
    if token:
        return Address(own_url, token)
    if own_url not in running:
        raise Unreachable(
            "CDLGAN_URL is not a running service of this home folder, whose key goes nowhere "
            "else. Set CDLGAN_TOKEN to a key for it, or unset CDLGAN_URL."
        )
    if not running[own_url]:
        raise CdlganError(f"The service at {own_url} was started with CDLGAN_TOKEN. Set it too.")
    # A first start makes the key a moment after it opens the port.
    deadline = time.monotonic() + _KEY_SECONDS
    while not settings.token_file.exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    return Address(own_url, settings.token_file.read_text().strip())
