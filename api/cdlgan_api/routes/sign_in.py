"""Trades the code in a link from `cdlgan up` for the key, so that no link need hold the key."""

import hmac
import time

from fastapi import APIRouter, Response

from cdlgan_api.dependencies import StoreDependency, Token
from cdlgan_store.errors import Unauthorized
from cdlgan_store.keys import digest, first_admin_token

_CODE_MINUTES = 10


def router(code: str | None) -> APIRouter:
    """The code works once, and only soon after the start."""
    routes = APIRouter(include_in_schema=False)
    deadline = time.time() + 60 * _CODE_MINUTES

    @routes.post("/sign-in")
    async def sign_in(given: Token, store: StoreDependency, response: Response) -> dict[str, str]:
        nonlocal code
        if not (
            code and time.time() < deadline and hmac.compare_digest(digest(given), digest(code))
        ):
            raise Unauthorized("This link has been used, or is too old. Give the key instead.")
        code = None
        response.headers["Cache-Control"] = "no-store"
        return {"key": first_admin_token(store.settings)}

    return routes
