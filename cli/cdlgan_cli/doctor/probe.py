"""The process of one check: `python -m cdlgan_cli.doctor.probe ANSWER MODULE FUNCTION ...`."""

import importlib
import json
import os
import signal
import sys
import threading
from pathlib import Path

from cdlgan.errors import CdlganError
from cdlgan_cli.doctor.finding import Finding


def _end_with_the_command() -> None:
    os.read(0, 1)
    os.killpg(os.getpid(), signal.SIGKILL)


def main(answer: str, module: str, function: str, *arguments: str) -> None:
    threading.Thread(target=_end_with_the_command, daemon=True).start()
    try:
        check = getattr(importlib.import_module(f"cdlgan_cli.doctor.{module}"), function)
        finding = check(*arguments)
    except CdlganError as error:
        finding = Finding("failed", str(error))
    except Exception as error:
        finding = Finding("failed", f"{type(error).__name__}: {error}")
    Path(answer).write_text(json.dumps(finding))
    # Tearing down can hang on the very fault that was found.
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
