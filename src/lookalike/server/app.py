"""The server's routes."""

import asyncio
import json
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from importlib.metadata import version
from importlib.resources import files
from typing import Annotated, Any, TypeVar

from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException as StarletteError

from lookalike.errors import LookalikeError
from lookalike.images.decode import LARGE_THUMBNAIL_SIZE
from lookalike.index.calibration import Suggestion, TooFewPhotos
from lookalike.index.storage.catalogue import LABEL
from lookalike.index.storage.damage import Damaged
from lookalike.server import answers, limits
from lookalike.server.watcher import IndexWatcher

Result = TypeVar("Result")

_PAGE = {
    "/": ("lookalike.server", "page/index.html", "text/html"),
    "/page.js": ("lookalike.server", "page/page.js", "text/javascript"),
    "/box.js": ("lookalike.server", "page/box.js", "text/javascript"),
    "/page.css": ("lookalike.server", "page/page.css", "text/css"),
    "/hits.css": ("lookalike.pages", "templates/hits.css", "text/css"),
}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:",
    "Cache-Control": "no-cache",
}
_BINARY = {"schema": {"type": "string", "format": "binary"}}
_IMAGE_BODY = {"requestBody": {"required": True, "content": {"application/octet-stream": _BINARY}}}


class Json(Response):
    """In ASCII, as `search --json` prints it: a file's name need not be UTF-8."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()


def create_app(index: IndexWatcher, host_names: Collection[str] | None = None) -> FastAPI:
    """With `host_names`, a request for any other is refused, so that no web page reaches it under a name of its own."""

    async def require_known_host(request: Request) -> None:
        if host_names is not None and (name := request.url.hostname) not in host_names:
            raise HTTPException(400, f"This server is not known as {name}. Start it with --allow-host {name}.")

    app = FastAPI(
        title="Lookalike",
        version=version("lookalike"),
        summary="Search an index of photos by example. Read-only.",
        redoc_url=None,
        dependencies=[Depends(require_known_host)],
        responses={"4XX": {"model": answers.Problem}, 503: {"model": answers.Problem}},
    )
    admission = limits.Admission()
    # The encoder takes all cores for one picture. A second thread decodes the next meanwhile.
    searching, drawing, measuring = ThreadPoolExecutor(2), ThreadPoolExecutor(2), ThreadPoolExecutor(1)

    async def admitted(threads: ThreadPoolExecutor, work: Callable[[], Result]) -> Result:
        with admission.place():
            return await asyncio.wrap_future(threads.submit(work))

    @app.post("/search", response_model=answers.Answer, openapi_extra=_IMAGE_BODY)
    async def search(request: Request, asked: Annotated[answers.Search, Query()]) -> Response:
        """The photos most like the image that is the body."""
        with admission.place():
            body = await limits.read_body(request)
            work = searching.submit(lambda: answers.search_body(index.searcher, body, asked))
            return Json(await asyncio.wrap_future(work))

    @app.get("/photos", response_model=list[answers.Photo])
    async def random_photos(asked: Annotated[answers.Sample, Query()]) -> Response:
        """A random sample of the collection."""
        return Json(await admitted(drawing, lambda: answers.sample(index.searcher, asked)))

    @app.get("/photos/{photo_id}", response_class=Response, responses={200: {"content": {"image/jpeg": _BINARY}}})
    async def photo(photo_id: str, size: Annotated[int, Query(ge=16, le=2048)] = LARGE_THUMBNAIL_SIZE) -> Response:
        """An indexed photo as a JPEG, with no side longer than `size`."""
        content = await admitted(drawing, lambda: answers.jpeg(index.searcher, photo_id, size))
        return Response(content, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=3600"})

    @app.get("/photos/{photo_id}/hits", response_model=answers.Answer)
    async def search_from_photo(photo_id: str, asked: Annotated[answers.Search, Query()]) -> Response:
        """The photos most like an indexed one."""
        return Json(await admitted(searching, lambda: answers.search_photo(index.searcher, photo_id, asked)))

    @app.get("/labels", response_model=dict[str, int])
    async def labels() -> Response:
        """How many photos have each label."""
        return Json(await admitted(drawing, lambda: index.searcher.snapshot.catalogue.values(LABEL)))

    @app.get("/min-score", response_model=Suggestion | None)
    async def suggested_min_score() -> Response:
        """A value for `min_score`, with its rates on the index's own photos. Null where they are too few."""
        try:
            return Json(asdict(await admitted(measuring, index.suggestion)))
        except TooFewPhotos:
            return Json(None)

    @app.get("/health", response_model=answers.Health)
    async def health() -> Response:
        """Answers at once, however many requests are waiting."""
        state = {"status": "stale", "problem": index.problem} if index.problem else {"status": "ok"}
        return Json(state | {"photos": len(index.searcher.snapshot.catalogue)})

    for address, file in _PAGE.items():
        app.get(address, include_in_schema=False)(_page_file(*file))
    for kind in (LookalikeError, RequestValidationError, StarletteError):
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(limits.DrainRefusedBodies)
    return app


def _page_file(package: str, name: str, media_type: str) -> Callable[[], Any]:
    content = (files(package) / name).read_bytes()

    async def send() -> Response:
        return Response(content, media_type=media_type, headers=_PAGE_HEADERS)

    return send


async def _refuse(_: Request, error: Exception) -> Response:
    """Every refusal is one sentence or two, as `detail`."""
    if isinstance(error, StarletteError):
        return Json({"detail": error.detail}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        name, is_unknown = first["loc"][-1], first["type"] == "extra_forbidden"
        cause = (
            f"there is no such parameter. To filter by a column, give where={name}=VALUE"
            if is_unknown
            else first["msg"]
        )
        return Json({"detail": f"{name}: {cause}."}, 422)
    return Json({"detail": str(error)}, 500 if isinstance(error, Damaged) else 400)
