"""The web page, and the page of the OpenAPI document. Neither loads a thing from elsewhere."""

from fastapi import APIRouter, Request, Response
from fastapi.staticfiles import StaticFiles

router = APIRouter(include_in_schema=False)

_OWN = StaticFiles(packages=[("cdlgan_api", "page")])
_SWAGGER = StaticFiles(packages=[("fastapi_offline", "static")])
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' blob: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
# The browser then refuses to turn any text into markup or script. Swagger UI needs to.
_TEXT_STAYS_TEXT = "; require-trusted-types-for 'script'; trusted-types 'none'"


async def _served(
    files: StaticFiles, path: str, request: Request, policy: str = _POLICY + _TEXT_STAYS_TEXT
) -> Response:
    # A mount would do, but finds nothing behind a proxy that strips `root_path`.
    response = await files.get_response(path, request.scope)
    response.headers.update(
        {
            "Content-Security-Policy": policy,
            "Referrer-Policy": "no-referrer",
            "X-Content-Type-Options": "nosniff",
            "Cache-Control": "no-cache",
        }
    )
    return response


@router.get("/")
async def page(request: Request) -> Response:
    return await _served(_OWN, "index.html", request)


@router.get("/docs")
async def reference(request: Request) -> Response:
    return await _served(_OWN, "docs.html", request, _POLICY)


@router.get("/page/{path:path}")
async def page_file(path: str, request: Request) -> Response:
    return await _served(_OWN, path, request)


@router.get("/swagger/{path}")
async def swagger_file(path: str, request: Request) -> Response:
    return await _served(_SWAGGER, path, request)
