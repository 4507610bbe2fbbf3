"""The server, put together: its routes, who may call them, and how it refuses."""

from collections.abc import Callable
from functools import partial
from importlib.resources import files
from importlib.util import find_spec
from pathlib import PurePath
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException as StarletteError

from lookalike import __version__
from lookalike.errors import LookalikeError
from lookalike.guard import explain
from lookalike.images.decode import UnreadableImage
from lookalike.index.edits import UnknownItem
from lookalike.index.search import OtherFit
from lookalike.index.storage.damage import Damaged
from lookalike.index.storage.folder import Busy
from lookalike.pages import render
from lookalike.server import changing, limits, schemas, searching
from lookalike.server.access import Access, without_folders
from lookalike.server.monitoring import Monitor
from lookalike.server.parameters import require_known_parameters
from lookalike.server.service import Json, Service
from lookalike.server.watcher import IndexWatcher

_PAGE = {
    "/": ("lookalike.server", "page/index.html", "text/html"),
    **{
        f"/{name}.js": ("lookalike.server", f"page/{name}.js", "text/javascript")
        for name in ("page", "api", "box", "filters")
    },
    "/page.css": ("lookalike.server", "page/page.css", "text/css"),
    "/hits.css": ("lookalike.pages", "templates/hits.css", "text/css"),
}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:",
    "Cache-Control": "no-cache",
}
_STATUSES = {UnknownItem: 404, OtherFit: 409, Damaged: 500, ModuleNotFoundError: 501, Busy: 503, OSError: 500}


def create_app(index: IndexWatcher, access: Access, *, has_access_log: bool = False) -> FastAPI:
    app = FastAPI(
        title="Lookalike",
        version=__version__,
        summary="Search an index of photos. If the server has a key, send it as Authorization: Bearer KEY.",
        docs_url=None,
        redoc_url=None,
        dependencies=[Depends(access.require_known_host)],
        responses={"4XX": {"model": schemas.Problem}, "5XX": {"model": schemas.Problem}},
    )
    monitor = Monitor(service := Service(index, access), has_access_log)
    with_key = [
        Depends(access.require_key),
        *([Depends(HTTPBearer(auto_error=False))] if access.keys or access.read_keys else []),
    ]
    as_sent = Depends(require_known_parameters)
    app.include_router(searching.routes(service), dependencies=[*with_key, as_sent])
    app.include_router(changing.routes(service), dependencies=[*with_key, Depends(access.require_writable), as_sent])

    @app.get("/health", response_model=schemas.Health)
    async def health(request: Request) -> Response:
        """Needs no key, and answers at once. Its status is 503 while searches fail."""
        snapshot, status, problem = index.searcher.snapshot, index.status, index.failure or index.problem
        encoder, journal = snapshot.header.encoder, snapshot.header.journal
        state = {"status": status, "photos": len(snapshot), "model": encoder.model, "fit": encoder.fit}
        state |= {"revision": f"{snapshot.header.catalogue.checksum:08x}-{journal.checksum:08x}-{journal.size}"}
        state |= {"takes_text": "text" in encoder.files, "can_verify": find_spec("cv2") is not None}
        state |= {"writable": access.is_writable, "most_body_bytes": limits.MOST_BODY_BYTES}
        return Json(
            state | ({"problem": _for(request, service, problem)} if problem else {}),
            503 if status == "failing" else 200,
        )

    @app.get("/metrics", dependencies=with_key, response_class=Response)
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(monitor.registry), media_type=CONTENT_TYPE_LATEST)

    for address, (package, name, media_type) in _PAGE.items():
        app.get(address, include_in_schema=False)(_page_file((files(package) / name).read_bytes, media_type))
    app.get("/docs", include_in_schema=False)(
        _page_file(lambda: render("api.html", {"api": app.openapi()}), "text/html")
    )
    for kind in (LookalikeError, RequestValidationError, StarletteError, *_STATUSES):
        app.add_exception_handler(kind, partial(_refuse, service))
    if access.origins:
        app.add_middleware(
            CORSMiddleware, allow_origins=access.origins, allow_methods=["*"], allow_headers=["authorization"]
        )
    app.add_middleware(monitor.around)
    app.add_middleware(limits.DrainRefusedBodies)
    app.openapi()  # each request is checked against it, and the first should not wait for it
    return app


def _page_file(content: Callable[[], str | bytes], media_type: str) -> Callable[[], Any]:
    async def send() -> Response:
        return Response(content(), media_type=media_type, headers=_PAGE_HEADERS)

    return send


def _for(request: Request, service: Service, message: str) -> str:
    folders = [service.index.store.path, service.index.searcher.snapshot.photos]
    return message if service.access.shows_paths_to(request) else without_folders(message, folders)


async def _refuse(service: Service, request: Request, error: Exception) -> Response:
    """Every refusal is one sentence or two, as `detail`."""
    if isinstance(error, StarletteError):
        return Json({"detail": error.detail}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        name, cause = next((part for part in first["loc"] if part != "query"), "The body"), first["msg"]
        if first["type"] == "extra_forbidden":
            name, is_search = first["loc"][-1], not request.url.path.startswith("/items")
            fix = f"To filter by a column, give where={name}=VALUE" if is_search else "A column goes under fields"
            cause = f"there is no such parameter. {fix}"
        return Json({"detail": f"{name}: {cause}."}, 422)
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 400)
    if isinstance(error, UnreadableImage) and not service.access.shows_paths_to(request):
        error = UnreadableImage(PurePath(error.name).name, error.reason)
    detail = _for(request, service, explain(error) or "The server has failed.")
    return Json({"detail": detail}, status, {"Retry-After": "5"} if status == 503 else None)
