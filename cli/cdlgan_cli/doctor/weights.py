"""The check of pretrained weights. It is run offline, so it downloads nothing."""

import os
from pathlib import Path

from cdlgan.errors import WeightsError
from cdlgan.runtime.weights import PINNED, fetch
from cdlgan_cli.doctor.finding import Finding


def weights() -> Finding:
    inception = os.environ.get("CDLGAN_INCEPTION_WEIGHTS")
    if inception and not os.access(Path(inception).expanduser(), os.R_OK):
        mend = "Set CDLGAN_INCEPTION_WEIGHTS to the file's path, or unset it."
        return Finding("failed", f"{inception} cannot be read.", mend)
    missing = []
    for name in PINNED:
        try:
            fetch(name)
        except WeightsError:
            missing.append(name)
    if not missing:
        return Finding("ok", f"{' and '.join(PINNED)} match their hashes.")
    return Finding(
        "warning",
        f"Missing or damaged: {', '.join(missing)}. The first run downloads them if it can.",
        "Run `cdlgan weights fetch` while this machine is online.",
    )
