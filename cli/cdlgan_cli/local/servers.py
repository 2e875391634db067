"""Starts the servers: one role in this process, or the API and workers as its children."""

import logging
import math
import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Self

from cdlgan_cli.local.discovery import announced, running_servers
from cdlgan_store.errors import SetupError
from cdlgan_store.settings import Settings
from cdlgan_store.storage import disk

_START_SECONDS = 120
_STOP_SECONDS = 30
# An API that was started together with a worker may be this much slower to show itself.
_API_SECONDS = 10
_CODE_VARIABLE = "CDLGAN_SIGN_IN_CODE"


def run_api(host: str, port: int) -> None:
    from cdlgan_api.app import serve
    from cdlgan_api.listening import listen

    _log_to_stderr()
    settings, listener = Settings.load(), listen(host, port)
    logging.getLogger("cdlgan_api").info("Listening on %s:%d.", *listener.getsockname()[:2])
    disk.mind_reserve(settings.home)
    with announced(settings, *listener.getsockname()[:2]):
        serve(settings, listener)


def run_worker(idle_seconds: float | None) -> None:
    _require_the_apis_store(Settings.load())
    _serve_worker(math.inf if idle_seconds is None else idle_seconds)


def _require_the_apis_store(settings: Settings) -> None:
    """A database or storage that is not named is in the home, where only its own API looks."""
    named = {
        "CDLGAN_DATABASE_URL": settings.database_url,
        "CDLGAN_STORAGE_URL": settings.storage_url,
    }
    missing = " and ".join(name for name, value in named.items() if not value)
    url = os.environ.get("CDLGAN_URL", "").strip()
    if not missing or not (url or settings.broker_url or any(named.values())):
        return
    # Behind a proxy the address differs, but a named database leaves no doubt about the queue.
    wanted = "" if settings.database_url else url.replace("//localhost:", "//127.0.0.1:")
    deadline = time.monotonic() + _API_SECONDS
    while not any(
        f"{wanted or own}/".startswith(f"{own}/") for own in running_servers(settings.home)
    ):
        if time.monotonic() > deadline:
            api = "CDLGAN_URL is not an API that runs" if wanted else "no API runs"
            raise SetupError(
                f"Set {missing} as the API has it: workers do not call the API. This one would "
                f"keep to {settings.home}, and {api} from there."
            )
        time.sleep(0.1)


def _serve_worker(idle_seconds: float = math.inf) -> None:
    from cdlgan_worker.worker import serve

    _log_to_stderr()
    serve(Settings.load(), idle_seconds)


def check_worker() -> None:
    """A health check for a worker, which has no port to ask."""
    from cdlgan_store.db.database import DATABASE_AWAY, Database
    from cdlgan_store.scheduling import fleet

    settings = Settings.load()
    own_name = re.escape(settings.worker_name or "") or rf"{re.escape(socket.gethostname())}-\d+"
    try:
        with Database(settings.database, settings.lease_seconds).read() as session:
            live = session.scalars(fleet.live_workers()).all()
    except DATABASE_AWAY:
        raise SetupError("The database cannot be read.") from None
    own = [worker for worker in live if re.fullmatch(own_name, worker.name)]
    if not own:
        raise SetupError("No worker of this machine holds a live lease.")
    if all(worker.trouble for worker in own):
        raise SetupError(fleet.complaint(own[0]))


def run_migrate() -> None:
    from cdlgan_store.store import open_database

    open_database(Settings.load())


def interrupt_on_signals() -> None:
    """Every request to stop then raises KeyboardInterrupt. A hang-up under nohup is not one."""
    hang_up = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    # SIGINT is named too, since a shell starts a background job with it ignored.
    for number in (signal.SIGINT, signal.SIGTERM, *hang_up):
        signal.signal(number, signal.default_int_handler)


def run_up(port: int, workers: int) -> None:
    interrupt_on_signals()
    settings = Settings.load()
    # A link stays in a browser's history, so it holds only a code that works once and soon. Output
    # that is no terminal may be a collected log, which gets no way into an operator's database.
    code = secrets.token_urlsafe(32) if settings.is_embedded or sys.stdout.isatty() else None
    service = LocalService(port, workers, lasting=True, sign_in_code=code)
    with suppress(KeyboardInterrupt), service:
        key = "CDLGAN_TOKEN" if settings.token else settings.token_file
        greeting = f"cdlgan is up at {service.url}, with its key in {key}. Ctrl-C stops it."
        print(f"{greeting}\n{_invitation(service, code)}", flush=True)
        while True:
            time.sleep(1)
            service.check()


def _invitation(service: "LocalService", code: str | None) -> str:
    if code:
        return f"This link signs in to its page, once and soon: {service.url}/#code={code}"
    return f"Its page asks for that key: {service.url}/"


class LocalService:
    """The API and workers on 127.0.0.1, ready on entering, and gone on leaving.

    If this process is killed, they stop by themselves. `log` takes their output instead of stderr.
    Other commands find and use the service if it is `shared`. One that is `lasting` serves many.
    """

    url: str
    token: str

    def __init__(
        self,
        port: int = 0,
        workers: int = 1,
        log: Path | None = None,
        *,
        shared: bool = True,
        lasting: bool = False,
        sign_in_code: str | None = None,
    ) -> None:
        self.settings = Settings.load()
        self._is_shared, self._announcement = shared, ExitStack()
        self._sign_in_code, self._is_lasting = sign_in_code, lasting
        self._port, self._worker_count, self._log = port, workers, log
        self._workers: list[subprocess.Popen[bytes]] = []
        self._api: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        children = [*self._workers, *([self._api] if self._api else [])]
        try:
            self._announcement.close()
            for child in children:
                child.terminate()
            with suppress(subprocess.TimeoutExpired):
                for child in children:
                    child.wait(_STOP_SECONDS)
        finally:
            # After a second Ctrl-C too.
            for child in children:
                child.kill()
                child.communicate()

    def check(self) -> None:
        """Replaces a worker that has died, and raises if the API has."""
        self._check_running([self._api] if self._api else [])
        self._workers = [w if w.poll() is None else self._start_worker() for w in self._workers]

    def _start(self) -> None:
        from cdlgan_api.listening import listen

        disk.mind_reserve(self.settings.home)
        with listen("127.0.0.1", self._port) as listener:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            if self._is_shared:
                self._announcement.enter_context(announced(self.settings, *listener.getsockname()))
            self._api = self._spawn({_CODE_VARIABLE: self._sign_in_code or ""}, listener.fileno())
        self._workers = [self._start_worker() for _ in range(self._worker_count)]
        self._wait_until_ready()

    def _start_worker(self) -> subprocess.Popen[bytes]:
        # A service for one command may never need torch, and loading it would slow that command.
        variables = {} if self._is_lasting else {"CDLGAN_WORKER_PRELOAD": "false"}
        if self._worker_count > 1:
            from cdlgan.runtime.threads import usable_threads

            variables["OMP_NUM_THREADS"] = str(max(1, usable_threads() // self._worker_count))
        return self._spawn(variables)

    def _spawn(self, variables: dict[str, str], *listener: int) -> subprocess.Popen[bytes]:
        with ExitStack() as stack:
            output: IO[bytes] | None = None
            if self._log:
                self._log.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                output = stack.enter_context(self._log.open("ab"))
            return subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *map(str, listener)],
                env={**os.environ, **variables},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=listener,
                # Ctrl-C comes to this process alone, which then stops them in good order.
                process_group=0,
            )

    def _wait_until_ready(self) -> None:
        import httpx

        assert self._api
        deadline, state = time.monotonic() + _START_SECONDS, "The API does not answer."
        with httpx.Client(base_url=self.url, trust_env=False, verify=False) as client:
            while time.monotonic() < deadline:
                self._check_running([self._api, *self._workers])
                with suppress(httpx.TransportError):
                    ready = client.get("/readyz")
                    state = ready.text
                    # With a full home, commands must still run, to make room in it.
                    if ready.is_success or self.settings.is_embedded:
                        self.token = self._key()
                        headers = {"Authorization": f"Bearer {self.token}"}
                        fleet = client.get("/v1/workers", headers=headers).json().get("items", ())
                        if len(fleet) >= self._worker_count:
                            return
                time.sleep(0.05)
        raise SetupError(f"The service was not ready after {_START_SECONDS} s. {state}")

    def _key(self) -> str:
        given = self.settings.token
        return (given.get_secret_value() if given else self.settings.token_file.read_text()).strip()

    def _check_running(self, children: list[subprocess.Popen[bytes]]) -> None:
        if any(child.poll() is not None for child in children):
            # The log may be in a temporary folder, and gone before anyone could open it.
            last = self._log.read_text(errors="replace").splitlines()[-1:] if self._log else []
            raise SetupError(f"A server has stopped. {last[0] if last else 'See why above.'}")


def _log_to_stderr() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    for package in ("cdlgan_api", "cdlgan_store", "cdlgan_worker"):
        logging.getLogger(package).setLevel(logging.INFO)


def _stop_with_parent() -> None:
    """The parent holds standard input open for as long as it lives."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _run_child(listener: list[str]) -> None:
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    try:
        if not listener:
            return _serve_worker()
        from cdlgan_api.app import serve

        _log_to_stderr()
        code = os.environ[_CODE_VARIABLE]
        return serve(Settings.load(), socket.socket(fileno=int(listener[0])), code)
    except SetupError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    _run_child(sys.argv[1:])
