"""Object storage in any S3 service. Endpoint and credentials come from boto3's own chain."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from typing import Any, BinaryIO

import boto3
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from urllib3.exceptions import HTTPError

from cdlgan_store.storage.objects import CHUNK_BYTES, BadObject, Objects, StorageAway, StorageError

# S3 takes 10,000 parts, so an object can reach 156 GiB.
_TRANSFER = TransferConfig(multipart_chunksize=16 * 2**20, max_concurrency=2)
_TRANSFER.max_in_memory_upload_chunks = 2


def _client(timeout: float, attempts: int) -> Any:
    config = Config(
        signature_version="s3v4",
        # Many S3 services other than Amazon's refuse the newer checksums.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        retries={"mode": "standard", "total_max_attempts": attempts},
        connect_timeout=min(timeout, 5),
        read_timeout=timeout,
        max_pool_connections=50,
    )
    return boto3.Session().client("s3", config=config)


@contextmanager
def _translated(key: str = "") -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        code = error.response.get("Error", {}).get("Code")
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        if code in ("NoSuchKey", "InvalidRange"):
            raise BadObject(f"{key.rpartition('/')[2]} is missing from storage.") from None
        passing = status >= 500 or status in (408, 429) or code == "RequestTimeout"
        # The reply's own text can quote the access key.
        message = f"S3 answered {error.operation_name} with {code}."
        raise (StorageAway if passing else StorageError)(message) from None
    # While a body is read, botocore wraps only some of urllib3's errors.
    except (BotoCoreError, HTTPError) as error:
        raise StorageAway(f"S3 cannot be reached ({type(error).__name__}).") from None


class Bucket(Objects):
    def __init__(self, url: str) -> None:
        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        self._s3 = _client(timeout=60, attempts=3)

    def put(self, key: str, content: BinaryIO) -> None:
        with _translated():
            self._s3.upload_fileobj(content, self._bucket, self._prefix + key, Config=_TRANSFER)

    def read(self, key: str, start: int = 0, length: int | None = None) -> Generator[bytes]:
        last = "" if length is None else start + length - 1
        span = {"Range": f"bytes={start}-{last}"} if start or length else {}
        with _translated(key):
            reply = self._s3.get_object(Bucket=self._bucket, Key=self._prefix + key, **span)
            with closing(reply["Body"]) as body:
                yield from body.iter_chunks(CHUNK_BYTES)

    def sizes(self, prefix: str) -> Iterator[tuple[str, int]]:
        """The key and size of each object whose key starts so."""
        with _translated():
            pages = self._s3.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self._bucket, Prefix=self._prefix + prefix):
                for entry in page.get("Contents", ()):
                    yield entry["Key"].removeprefix(self._prefix), entry["Size"]

    def delete(self, path: str) -> None:
        keys = [key for key, _ in self.sizes(path)] if path.endswith("/") else [path]
        # One by one: services disagree on the checksum that a batch must carry.
        for key in keys:
            # Amazon answers 204 if the key is missing, and Google 404.
            with suppress(BadObject), _translated():
                self._s3.delete_object(Bucket=self._bucket, Key=self._prefix + key)

    def check(self) -> None:
        with _translated():
            self._impatient.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix, MaxKeys=1)

    @cached_property
    def _impatient(self) -> Any:
        return _client(timeout=3, attempts=1)
