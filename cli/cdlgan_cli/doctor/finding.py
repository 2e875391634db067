"""What a check found, and how that is made fit to paste in public."""

import os
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple
from urllib.parse import unquote

_SECRET_NAME = re.compile("TOKEN|SECRET|PASSWORD|(ACCESS|API)_KEY", re.IGNORECASE)
_SHORTEST_SECRET = 4


class Finding(NamedTuple):
    status: Literal["ok", "skipped", "warning", "failed"]
    detail: str
    mend: str | None = None
    devices: Sequence[str] = ()
    """The GPUs that the driver's check found, as torch names them."""


def redacted(text: str) -> str:
    secrets = set[str]()
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET:
            secrets.add(value)
        if not name.upper().endswith(("_URL", "_PROXY")):
            continue
        for password in re.findall(r"://[^:]*:(.*)@|password=([^&]*)", value, re.DOTALL):
            # With a character that was not escaped, an error quotes a piece as the host or port.
            for spelt in ("".join(password), unquote("".join(password))):
                secrets.update([spelt, *re.split(r"[@/:?#\[\]\s]", spelt)])
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        pattern = re.escape(secret)
        if len(secret) < _SHORTEST_SECRET:
            pattern = rf"(?<!\w){pattern}(?!\w)"
        text = re.sub(pattern, "***", text, flags=re.IGNORECASE)
    return re.sub(r"://[^/\s]+@", "://***@", text)
