"""Starts the ranks of one node, listens to them, and ends them."""

import os
import re
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import IO, Annotated, NamedTuple

import psutil
from pydantic import Field, TypeAdapter, ValidationError

from cdlgan.formats.events import Event, EventSink
from cdlgan_store.jobs.outcomes import MAX_MESSAGE_LENGTH, Outcome
from cdlgan_worker.clock import awake_seconds
from cdlgan_worker.forkserver import PYTHON, Forked, ForkServer
from cdlgan_worker.hardware import interface_of
from cdlgan_worker.plan import Plan

# Ranks inherit only these, so they see no credential of the database, the broker or storage.
_INHERITED = re.compile(
    r"PATH|HOME|USER|LOGNAME|LANG|TZ|TMPDIR|CC|CXX|CDLGAN_INCEPTION_WEIGHTS|PYTHON.*"
    r"|SLURM_CPUS_ON_NODE|(REQUESTS|CURL)_CA_BUNDLE|(?i:(https?|all|no)_proxy)"
    r"|(LC|XDG|LD|DYLD|SSL|HF|TIMM|MALLOC|OMP|KMP|MKL|OPENBLAS|ONEDNN|DNNL|ATEN|TRITON)_.*"
    r"|(CUDA|CUDNN|CUBLAS|NVIDIA|NCCL|GLOO|UCX|FI|PYTORCH|TORCH|TORCHINDUCTOR)_.*"
)
_MESSAGES: TypeAdapter[Event | Outcome] = TypeAdapter(
    Annotated[Event | Outcome, Field(discriminator="type")]
)


class Gang(NamedTuple):
    """This node's place in a job that spans machines."""

    nodes: int
    node_rank: int
    own_address: str
    leader_address: str
    leader_port: int


class Ranks:
    def __init__(
        self,
        plan: Plan,
        processes: int,
        gang: Gang | None,
        variables: Mapping[str, str],
        forkserver: ForkServer | None,
        *,
        on_event: EventSink,
        on_log: Callable[[str], None],
        on_exit: Callable[[], None],
    ) -> None:
        self._count, self._on_event, self._on_log = processes, on_event, on_log
        self._outcomes: list[Outcome] = []
        self._last_line = ""
        self.last_heard = awake_seconds()
        self._children: list[subprocess.Popen[bytes] | Forked] = []
        self._readers: list[threading.Thread] = []
        self._on_exit, self._forkserver = on_exit, forkserver
        self._killed: list[subprocess.Popen[bytes] | Forked] = []

        plan_file = plan.folder / "plan.json"
        plan_file.write_text(plan.model_dump_json(), encoding="utf-8")
        rank = ["cdlgan_worker.rank", str(plan_file)]
        environment = {**rank_environment(gang), **variables}
        try:
            if gang:
                self._start([*_torchrun(gang, processes, plan), "-m", *rank], environment)
            else:
                for index in map(str, range(processes)):
                    self._start(rank, {**environment, "RANK": index, "LOCAL_RANK": index})
        except BaseException:
            self.kill()
            raise

    def are_over(self) -> bool:
        """All have ended, or one has died and the rest would wait for it for ever."""
        codes = [child.poll() for child in self._children]
        return any(codes) or None not in codes or len(self._outcomes) == self._count

    def kill(self) -> None:
        """Returns once they are gone and all that they said has been heard."""
        for child in self._children:
            assert child.stdin
            if child.stdin.closed:
                continue
            if child.poll() is None:
                self._killed.append(child)
                with suppress(psutil.Error):
                    for descendant in psutil.Process(child.pid).children(recursive=True):
                        with suppress(psutil.Error):
                            descendant.kill()
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
            child.stdin.close()
        for reader in self._readers:
            reader.join(10)

    def outcome(self) -> Outcome:
        """After `kill`. When one rank fails the others crash too, so the first cause is sought."""
        troubles = [outcome for outcome in self._outcomes if outcome.kind in ("failed", "crashed")]
        if len(self._outcomes) == self._count and not troubles:
            return self._outcomes[0]
        if failed := [outcome for outcome in troubles if outcome.kind == "failed"]:
            return failed[0]
        codes = [child.returncode for child in self._children if child not in self._killed]
        if signals := [-code for code in codes if code and code < 0]:
            return Outcome(kind="crashed", reason=_killed_by(signals[0]))
        reason = f"A rank ended with no word of why. The log ends: {self._last_line}"
        return troubles[0] if troubles else Outcome(kind="crashed", reason=reason)

    def _start(self, arguments: list[str], environment: Mapping[str, str]) -> None:
        forked = self._forkserver.fork(arguments, environment) if self._forkserver else None
        child = forked or subprocess.Popen(
            [*PYTHON, "-m", *arguments],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            # Ctrl-C in the worker's terminal should reach the worker alone.
            start_new_session=True,
        )
        self._children.append(child)
        for target, pipe in ((self._hear_events, child.stdout), (self._hear_log, child.stderr)):
            self._readers.append(threading.Thread(target=target, args=(pipe,), daemon=True))
            self._readers[-1].start()

    def _hear_events(self, pipe: IO[bytes]) -> None:
        with pipe:
            for line in pipe:
                try:
                    message = _MESSAGES.validate_json(line)
                except ValidationError:
                    self._log(line)
                    continue
                self.last_heard = awake_seconds()
                if isinstance(message, Outcome):
                    message.reason = message.reason and without_secrets(message.reason)
                    self._outcomes.append(message)
                    self._on_exit()
                else:
                    self._on_event(message)
        self._on_exit()

    def _hear_log(self, pipe: IO[bytes]) -> None:
        with pipe:
            while line := pipe.readline(MAX_MESSAGE_LENGTH):
                self._log(line)

    def _log(self, line: bytes) -> None:
        # A progress bar redraws its line after a carriage return.
        if text := line.decode(errors="replace").rstrip().rpartition("\r")[2]:
            self._last_line = without_secrets(text)
            self._on_log(self._last_line)


def rank_environment(gang: Gang | None) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
    interface = interface_of(gang.own_address if gang else "127.0.0.1")
    network = dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), interface or "")
    if not interface:
        return inherited
    # Between machines the operator's choice of network wins. On one machine, loopback does.
    return {**network, **inherited} if gang else {**inherited, **network}


def _torchrun(gang: Gang, processes: int, plan: Plan) -> list[str]:
    return [
        "cdlgan_worker.agent",
        f"--nnodes={gang.nodes}",
        f"--node-rank={gang.node_rank}",
        f"--nproc-per-node={processes}",
        f"--master-addr={gang.leader_address}",
        f"--master-port={gang.leader_port}",
        f"--local-addr={gang.own_address}",
        f"--log-dir={plan.folder / 'torchrun'}",
        # Other nodes may take long to fetch the dataset. The worker's stall timeout covers this.
        "--rdzv-conf=timeout=86400",
    ]


def _killed_by(number: int) -> str:
    if number == signal.SIGKILL:
        return (
            "A rank was killed by SIGKILL, as happens when the machine runs out of memory. "
            "If that is why, lower batch_size or model.width."
        )
    return f"A rank was ended by signal {number} ({signal.strsignal(number)})."


def without_secrets(text: str) -> str:
    """Ranks do hold a model hub's token and a proxy's password, and anyone may read a job's log."""
    if token := os.environ.get("HF_TOKEN"):
        text = text.replace(token, "***")
    return re.sub(r"://[^/\s@]+@", "://***@", text)
