"""Tells the operator's address of finished jobs, signed as standardwebhooks.com describes."""

import asyncio
import base64
import hmac
import logging
import time
from collections.abc import Sequence

import httpx

from cdlgan_store.db.tables import Delivery
from cdlgan_store.jobs import outbox
from cdlgan_store.settings import Settings
from cdlgan_store.store import Store

TIMEOUT_SECONDS = 15.0
_AT_ONCE = 8

logger = logging.getLogger(__name__)
# It would log each request's address, which often holds a secret of the receiver's.
logging.getLogger("httpx").setLevel(logging.WARNING)


def deliver_due(store: Store) -> None:
    while taken := outbox.take_due(store.database, _AT_ONCE, 2 * TIMEOUT_SECONDS):
        troubles = asyncio.run(_send_all(store.settings, taken))
        with store.database.write() as session:
            for delivery, trouble in zip(taken, troubles, strict=True):
                if trouble is None:
                    outbox.delivered(session, delivery)
                    continue
                logger.warning(
                    "The webhook was not told of %s: %s. The next try is in %d s.",
                    *(delivery.job_id, trouble, outbox.postpone(session, delivery)),
                )


async def _send_all(settings: Settings, deliveries: Sequence[Delivery]) -> list[str | None]:
    async with httpx.AsyncClient(follow_redirects=False, timeout=None) as client:
        return await asyncio.gather(*(_send(client, settings, each) for each in deliveries))


async def _send(client: httpx.AsyncClient, settings: Settings, delivery: Delivery) -> str | None:
    """What went wrong, if anything, in words that hold nothing of the address."""
    assert settings.webhook_url
    timestamp = str(int(time.time()))
    signed = f"{delivery.id}.{timestamp}.{delivery.body}".encode()
    signature = base64.b64encode(hmac.digest(settings.webhook_key, signed, "sha256")).decode()
    headers = {
        "content-type": "application/json",
        "webhook-id": delivery.id,
        "webhook-timestamp": timestamp,
        "webhook-signature": f"v1,{signature}",
    }
    address = str(settings.webhook_url.get_secret_value())
    try:
        # One deadline for the whole exchange, and the reply's body is never read.
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            client.stream("POST", address, content=delivery.body, headers=headers) as reply,
        ):
            return None if reply.is_success else f"it answered {reply.status_code}"
    except Exception as error:
        # Whatever it is, the others go on, and its message may quote the address.
        return type(error).__name__
