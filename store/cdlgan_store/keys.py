"""Who may do what. Only a key's hash is stored."""

import hashlib
import secrets
from dataclasses import dataclass
from typing import get_args

from sqlalchemy import select
from sqlalchemy.orm import Session

from cdlgan.formats.files import written_whole
from cdlgan_store.db.tables import Key
from cdlgan_store.errors import Conflict, Forbidden, NotFound
from cdlgan_store.jobs.states import Role
from cdlgan_store.settings import Settings

_ROLES = get_args(Role)


@dataclass(frozen=True)
class Caller:
    name: str
    role: str

    def require(self, role: Role) -> None:
        if _ROLES.index(self.role) < _ROLES.index(role):
            raise Forbidden(f"This needs a key with the role {role}, and yours has {self.role}.")

    def require_owner(self, owner: str) -> None:
        if self.name != owner and self.role != "admin":
            raise Forbidden(f"Only '{owner}', who sent this, or an admin may change it.")


FIRST_ADMIN = Caller("admin", "admin")


def first_admin_token(settings: Settings) -> str:
    """`CDLGAN_TOKEN`, or else the one in the home folder, which is made on first use."""
    if settings.token:
        return settings.token.get_secret_value().strip()
    if not settings.token_file.exists():
        with written_whole(settings.token_file) as partial:
            partial.touch(mode=0o600)
            partial.write_text(_new_token() + "\n")
    return settings.token_file.read_text().strip()


def create(session: Session, name: str, role: Role) -> tuple[Key, str]:
    if name == FIRST_ADMIN.name or session.get(Key, name) is not None:
        raise Conflict(f"A key named '{name}' exists. Choose another name.", "name")
    token = _new_token()
    key = Key(name=name, role=role, sha256=digest(token))
    session.add(key)
    session.flush()
    return key, token


def revoke(session: Session, name: str) -> None:
    if name == FIRST_ADMIN.name:
        raise Conflict("The first admin key is a setting. Change CDLGAN_TOKEN and restart the API.")
    if not (key := session.get(Key, name)):
        raise NotFound(f"There is no key named '{name}'.")
    session.delete(key)


def holder(session: Session, token: str) -> Caller | None:
    key = session.scalar(select(Key).where(Key.sha256 == digest(token)))
    return Caller(key.name, key.role) if key else None


def digest(token: str) -> str:
    """A fast hash is enough for 256 random bits."""
    return hashlib.sha256(token.encode()).hexdigest()


def _new_token() -> str:
    return f"cdl_{secrets.token_urlsafe(32)}"
