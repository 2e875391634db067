"""What S3 services and Postgres are documented to do, beyond what the usual test servers show."""

import os
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psycopg
import pytest
from sqlalchemy import select

from cdlgan_store.db.database import DATABASE_AWAY
from cdlgan_store.db.tables import Garbage
from cdlgan_store.storage import garbage
from cdlgan_store.storage.objects import StorageAway
from cdlgan_store.storage.s3 import Bucket
from cdlgan_store.store import Store
from tests.service.harness import Service, clean_environment
from tests.service.servers import self_signed


class OtherS3(BaseHTTPRequestHandler):
    def do_DELETE(self):
        status, code = (403, "AccessDenied") if "locked" in self.path else (404, "NoSuchKey")
        body = f"<Error><Code>{code}</Code></Error>".encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "1000")
        self.end_headers()
        # Past the encryption, as a damaged record would come.
        os.write(self.connection.fileno(), b"\x17\x03\x03\x00\x20" + bytes(32))


@contextmanager
def other_s3(monkeypatch, certificate=None, key=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), OtherS3) as server:
        for name in os.environ.keys() - clean_environment().keys():
            monkeypatch.delenv(name)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, key)
            server.socket = context.wrap_socket(server.socket, server_side=True)
            monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate))
        scheme = "https" if certificate else "http"
        for name, value in {
            "ENDPOINT_URL": f"{scheme}://127.0.0.1:{server.server_port}",
            "ACCESS_KEY_ID": "test",
            "SECRET_ACCESS_KEY": "test",
            "DEFAULT_REGION": "us-east-1",
            "EC2_METADATA_DISABLED": "true",
            "CONFIG_FILE": os.devnull,
        }.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def test_neither_a_missing_key_nor_a_locked_one_blocks_the_sweep(tmp_path, monkeypatch):
    with other_s3(monkeypatch), Service(tmp_path, storage_url="s3://bucket") as service:
        store = Store.open(service.settings())
        with store.database.write() as session:
            for path in [*["locked"] * 100, "missing"]:
                garbage.discard(session, path, after_seconds=-2 if path == "locked" else -1)
        for _ in range(2):
            garbage.sweep(store)
        with store.database.read() as session:
            assert session.scalars(select(Garbage.path)).all() == ["locked"] * 100


@pytest.mark.usefixtures("servers")  # They come with openssl.
def test_a_tls_error_in_mid_download_is_an_outage(tmp_path, monkeypatch):
    files = tmp_path / "certificate.pem", tmp_path / "key.pem"
    self_signed(*files)
    with other_s3(monkeypatch, *files), pytest.raises(StorageAway, match="SSLError") as caught:
        list(Bucket("s3://bucket").read("key"))
    assert type(caught.value.__context__).__module__ == "urllib3.exceptions"


def test_connections_to_a_demoted_server_leave_the_pool(tmp_path, servers):
    with Service(tmp_path, servers) as service:
        database = service.database()
        with database.engine.connect() as one, database.engine.connect() as other:
            for connection in (one, other):
                connection.exec_driver_sql("SET default_transaction_read_only = on")
                connection.commit()
        with pytest.raises(DATABASE_AWAY) as caught, database.write() as session:
            garbage.discard(session, "first")
        assert isinstance(caught.value.orig, psycopg.errors.ReadOnlySqlTransaction)
        for _ in range(2):
            with database.write() as session:
                garbage.discard(session, "again")
        database.engine.dispose()
