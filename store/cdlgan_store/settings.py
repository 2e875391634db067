"""A server's settings. Each is read from the variable `CDLGAN_<NAME>`."""

import base64
import re
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from pydantic import (
    AnyHttpUrl,
    Field,
    Secret,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from cdlgan_store.errors import SetupError

GIB = 2**30
_WEBHOOK_SECRET = r"(whsec_)?([A-Za-z0-9+/]{4}){8,}([A-Za-z0-9+/]{2,3}={0,2})?"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="CDLGAN_", env_ignore_empty=True, hide_input_in_errors=True
    )

    home: Path = Path("~/.cdlgan")
    """The embedded database, broker and objects, and a worker's cache and scratch space."""
    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    storage_url: str | None = None
    token: SecretStr | None = None
    """The first admin key. Without it, the API makes one and keeps it in `token_file`."""
    root_path: str = ""
    """The path prefix under which a reverse proxy serves the API."""
    webhook_url: Secret[AnyHttpUrl] | None = None
    """Where the API posts news of each finished job."""
    webhook_secret: SecretStr | None = None
    """Signs those posts: `whsec_`, then at least 24 random bytes in base64."""

    lease_seconds: float = Field(default=30, ge=1)
    """A worker that is silent for this long loses its jobs."""
    stall_seconds: float = Field(default=900, gt=0)
    """An attempt that reports nothing for this long is ended."""
    max_failures: int = Field(default=3, ge=1)
    """A job fails after this many crashes with no new checkpoint between them."""

    max_queued_jobs: int = Field(default=10_000, ge=1)
    max_upload_bytes: int = Field(default=100 * GIB, ge=1)
    max_sample_bytes: int = Field(default=16 * GIB, ge=1)
    import_prefixes: Annotated[tuple[str, ...], NoDecode] = ()
    """The `s3://bucket/prefix` addresses, apart by commas, that datasets may come from."""

    worker_name: str | None = Field(default=None, max_length=200)
    worker_address: str | None = None
    """Where other workers reach this one. By default, its address towards the database."""
    worker_preload: bool = True
    """Whether a worker loads torch as it starts, rather than for the first job that needs it."""
    spool_bytes: int = Field(default=2 * GIB, ge=1)
    """Past this much waiting for upload, a job's superseded checkpoints and grids are dropped."""

    @classmethod
    def load(cls) -> "Settings":
        try:
            return cls()
        except ValidationError as error:
            problems = (f"CDLGAN_{str(p['loc'][0]).upper()}: {p['msg']}" for p in error.errors())
            raise SetupError("; ".join(problems)) from None

    @field_validator("home")
    @classmethod
    def _absolute(cls, home: Path) -> Path:
        return home.expanduser().absolute()

    @field_validator("root_path")
    @classmethod
    def _one_leading_slash(cls, path: str) -> str:
        return f"/{path.strip('/')}".rstrip("/")

    @field_validator("webhook_secret")
    @classmethod
    def _fit_to_sign(cls, secret: SecretStr | None, info: ValidationInfo) -> SecretStr | None:
        given = secret.get_secret_value() if secret else ""
        if info.data.get("webhook_url") and not re.fullmatch(_WEBHOOK_SECRET, given):
            raise ValueError(
                "A webhook needs a secret of at least 24 bytes in base64. "
                "Make one with: echo whsec_$(openssl rand -base64 24)"
            )
        return secret

    @field_validator("import_prefixes", mode="before")
    @classmethod
    def _folders_in_buckets(cls, given: Any) -> tuple[str, ...]:
        listed = given.replace(",", " ").split() if isinstance(given, str) else given
        if not all(prefix.startswith("s3://") and prefix[5:].strip("/") for prefix in listed):
            raise ValueError("Each prefix looks like s3://bucket/folder.")
        # The slash keeps s3://pictures from allowing s3://pictures-private.
        return tuple(prefix.rstrip("/") + "/" for prefix in listed)

    @property
    def is_embedded(self) -> bool:
        return not (self.database_url or self.storage_url)

    @property
    def database(self) -> str:
        if self.database_url:
            return self.database_url.get_secret_value()
        return f"sqlite:///{quote(str(self.home))}/cdlgan.db"

    @property
    def broker(self) -> str:
        if self.broker_url:
            return self.broker_url.get_secret_value()
        return f"sqla+sqlite:///{quote(str(self.home))}/broker.db"

    @property
    def storage(self) -> str:
        return self.storage_url or str(self.home / "objects")

    @property
    def webhook_key(self) -> bytes:
        assert self.webhook_secret
        # Padding is often left off, and more than is needed does no harm.
        encoded = self.webhook_secret.get_secret_value().removeprefix("whsec_").rstrip("=")
        return base64.b64decode(encoded + "==")

    @property
    def token_file(self) -> Path:
        return self.home / "token"
