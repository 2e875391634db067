"""The API, and the server that runs it."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

import uvicorn
from fastapi import Depends, FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send

from cdlgan_api import openapi, problems, reconciler
from cdlgan_api.dependencies import authenticate, check_query
from cdlgan_api.routes import (
    datasets,
    jobs,
    keys,
    models,
    monitoring,
    outputs,
    pages,
    sign_in,
    studies,
    usage,
)
from cdlgan_api.streams import EventStreams
from cdlgan_store.keys import digest, first_admin_token
from cdlgan_store.settings import Settings
from cdlgan_store.store import Store


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    reconciler.start(app.state.store)
    polling = asyncio.create_task(app.state.streams.poll_forever())
    yield
    polling.cancel()


def _under(app: ASGIApp, prefix: str) -> ASGIApp:
    """uvicorn's own `root_path` would find nothing behind a proxy that leaves the prefix on."""

    async def prefixed(scope: Scope, receive: Receive, send: Send) -> None:
        scope["root_path"] = prefix
        await app(scope, receive, send)

    return prefixed


def create_app(store: Store, sign_in_code: str | None = None) -> FastAPI:
    app = FastAPI(
        title="cdlgan",
        summary="Train image GANs, score them and sample from them.",
        description=openapi.DESCRIPTION,
        openapi_tags=openapi.TAGS,
        version=version("cdlgan"),
        lifespan=_lifespan,
        # A redirect would name this server's own address, not its proxy's.
        redirect_slashes=False,
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.store = store
    app.state.streams = EventStreams(store.database)
    app.state.first_admin_sha256 = digest(first_admin_token(store.settings))
    for routes in (jobs, outputs, studies, datasets, models, keys, usage, monitoring):
        app.include_router(
            routes.router,
            prefix="/v1",
            dependencies=[Depends(authenticate), Depends(check_query)],
            responses=openapi.PROBLEMS,
        )
    app.include_router(monitoring.unversioned, dependencies=[Depends(check_query)])
    app.include_router(pages.router)
    app.include_router(sign_in.router(sign_in_code), dependencies=[Depends(check_query)])
    app.add_middleware(_under, store.settings.root_path)
    problems.answer_errors(app)
    openapi.complete(app)
    return app


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # uvicorn waits for open responses, and an event stream would never end by itself.
        assert isinstance(self.config.app, FastAPI)
        self.config.app.state.streams.close()
        await super().shutdown(sockets)


def serve(settings: Settings, listener: socket.socket, sign_in_code: str | None = None) -> None:
    config = uvicorn.Config(
        create_app(Store.open(settings), sign_in_code),
        log_config=None,
        # A client may put anything in an address, a key included.
        access_log=False,
        # Longer than a load balancer's, which would otherwise reuse a connection as it closes.
        timeout_keep_alive=75,
        timeout_graceful_shutdown=10,
    )
    _Server(config).run([listener])
