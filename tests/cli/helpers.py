import socket
import subprocess
import threading
from contextlib import suppress

from PIL import Image

from tests.service.harness import CDLGAN, pictures

SMALL = ("--set", "model={backbone: dcgan, width: 4}", "--set", "batch_size=8")


def picture_folder(folder, count=40, classes="ab"):
    for index, pixels in enumerate(pictures(count)):
        path = folder / classes[index % len(classes)].strip() / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    return folder


def without(environment, *names):
    return {name: value for name, value in environment.items() if name not in names}


def start(environment, folder, *arguments):
    """In a process group of its own, as a shell would, so that a test can press Ctrl-C."""
    return subprocess.Popen(
        [*CDLGAN, *map(str, arguments)],
        env=environment,
        cwd=folder,
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        process_group=0,
    )


class Relay:
    """Passes connections to a port, and drops the reply to the first request that holds `mark`."""

    def __init__(self, port, mark):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._port, self._mark, self.dropped = port, mark, 0

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                far, marked = socket.create_connection(("127.0.0.1", self._port)), threading.Event()
                for pump in (self._requests, self._replies):
                    threading.Thread(target=pump, args=(near, far, marked), daemon=True).start()

    def _requests(self, near, far, marked):
        with suppress(OSError):
            while data := near.recv(2**16):
                if self._mark in data and not self.dropped:
                    marked.set()
                far.sendall(data)
            far.shutdown(socket.SHUT_RDWR)

    def _replies(self, near, far, marked):
        with near, far, suppress(OSError):
            while (data := far.recv(2**16)) and not marked.is_set():
                near.sendall(data)
            self.dropped += marked.is_set()
            near.shutdown(socket.SHUT_RDWR)
