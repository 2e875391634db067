"""A TCP relay on loopback that a test can cut, hold up, or have rewrite requests."""

import socket
import threading
from contextlib import suppress

from tests.service.servers import free_port


class Relay:
    def __init__(self, target_port, rewrite=lambda data: data):
        self.port, self._target, self._rewrite = free_port(), ("127.0.0.1", target_port), rewrite
        self.url = f"http://127.0.0.1:{self.port}"
        self.is_cut = False
        self.flowing = threading.Event()
        self.flowing.set()
        self._listener = socket.create_server(("127.0.0.1", self.port))
        self._open = []
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._open.append(self._listener)
        self.cut()
        self.flowing.set()

    def cut(self):
        """Drops every connection, and each new one until `is_cut` is cleared."""
        self.is_cut = True
        while self._open:
            _hang_up(self._open.pop())

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self.is_cut:
                    client.close()
                    continue
                server = socket.create_connection(self._target)
                self._open += [client, server]
                for arguments in ((client, server, self._rewrite), (server, client, bytes)):
                    threading.Thread(target=self._pump, args=arguments, daemon=True).start()

    def _pump(self, source, sink, rewrite):
        with suppress(OSError):
            while data := source.recv(2**16):
                self.flowing.wait()
                sink.sendall(rewrite(data))
        _hang_up(sink)


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
