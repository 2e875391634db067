"""`torch.distributed.run`, made to end with its worker even while it waits for other nodes."""

import os
import signal

from cdlgan_worker import lifeline


def main() -> None:
    lifeline.hold()
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    try:
        run.run(run.parse_args(None))
    except ChildFailedError as error:
        # The worker sees only how this process ends, so it ends as the rank did.
        if any(failure.exitcode == -signal.SIGKILL for failure in error.failures.values()):
            os.kill(os.getpid(), signal.SIGKILL)
        raise


if __name__ == "__main__":
    main()
