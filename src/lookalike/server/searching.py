"""The routes that read."""

from dataclasses import asdict
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, HTTPException, Query, Request, Response

from lookalike.images.decode import LARGE_THUMBNAIL_SIZE
from lookalike.index import search as index_search
from lookalike.index.filters import known_column, shown
from lookalike.index.identify.calibration import Suggestion, TooFewPhotos
from lookalike.index.items import LABEL
from lookalike.server import answers, bodies, limits, schemas
from lookalike.server.service import Json, Service

Asked = Annotated[schemas.Search, Query()]
Size = Annotated[int, Query(ge=16, le=2048, description="No side is longer.")]

_JPEG: dict[Any, Any] = {200: {"content": {"image/jpeg": bodies.BINARY}}}
_MOST_VALUES_OFFERED = 100
_QUERY = bodies.described(schemas.JsonSearch, takes_pictures=True)


def routes(service: Service) -> APIRouter:
    router = APIRouter()

    async def read_queries(request: Request, asked: Any, in_json: Any, most: int) -> tuple[list[Any], Any]:
        """Each query with its name, and the parameters of the address and the body together."""
        body = await bodies.read_body(request, lists=("where", "crop", "part"))
        if body.values:
            given = {name: getattr(asked, name) for name in request.query_params}
            asked = bodies.validated(
                in_json if body.is_json else type(asked), bodies.each_once([*given.items(), *body.values.items()])
            )
        texts: list[Any] = [*filter(_is_given, [getattr(asked, "text", None)]), *getattr(asked, "texts", ())]
        rows = [*filter(_is_given, [getattr(asked, "vector", None)]), *getattr(asked, "vectors", ())]
        queries: list[tuple[str, index_search.Query]] = [
            *((name, answers.sent_picture(name, sent)) for name, sent in body.pictures if sent or not texts),
            *((text, text) for text in texts),
            *(("vector", np.array(row)) for row in rows),
        ]
        if not 0 < len(queries) <= most:
            raise HTTPException(
                400, f"The body has {len(queries)} queries. /search takes one, and /search/batch several."
            )
        return queries, asked

    async def search_body(request: Request, asked: schemas.Search, most: int) -> list[dict[str, Any]]:
        with service.admission.place():
            queries, asked = await read_queries(request, asked, schemas.JsonSearch, most)
            return await service.run(service.searching, request, lambda index: index.search(queries, asked))

    @router.post("/search", response_model=schemas.Answer, openapi_extra=_QUERY)
    async def search(request: Request, asked: Asked) -> Response:
        """The photos most like the query. The body is a picture, a form with one, JSON, or empty beside `text`."""
        return _one_or_several(await search_body(request, asked, most=1))

    @router.post(
        "/identify",
        response_model=schemas.Identification,
        openapi_extra=bodies.described(schemas.JsonIdentify, takes_pictures=True),
    )
    async def identify(request: Request, asked: Annotated[schemas.Identify, Query()]) -> Response:
        """The label that the query shows, or null for unknown. The body is a picture, a form with one, or JSON."""
        with service.admission.place():
            queries, asked = await read_queries(request, asked, schemas.JsonIdentify, most=1)
            found = await service.run(service.searching, request, lambda index: index.identify(queries, asked))
        service.identifications.update("unknown" if answer["label"] is None else "known" for answer in found)
        return _one_or_several(found)

    @router.post("/search/batch", response_model=list[schemas.Answer], openapi_extra=_QUERY)
    async def search_batch(request: Request, asked: Asked) -> Response:
        """An answer for each picture of a form, or for each query in JSON."""
        return Json(await search_body(request, asked, limits.MOST_QUERIES))

    @router.post("/preview", response_class=Response, responses=_JPEG)
    async def preview(request: Request, size: Size = LARGE_THUMBNAIL_SIZE) -> Response:
        """The picture that is the body, upright and as a JPEG: what a search sees of it."""
        with service.admission.place():
            content = await limits.read_body(request)
            jpeg = await service.run(service.drawing, request, lambda _: answers.preview(content, size))
        return Response(jpeg, media_type="image/jpeg")

    @router.get("/photos", response_model=list[schemas.Photo])
    async def random_photos(request: Request, asked: Annotated[schemas.Sample, Query()]) -> Response:
        """A random sample of the collection."""
        return Json(await service.admitted(service.drawing, request, lambda index: index.sample(asked)))

    @router.get("/photos/{id:path}/hits", response_model=schemas.Answer)
    async def search_from_photo(request: Request, id: str, asked: Asked) -> Response:
        """The photos most like an indexed one. Its file need not be there."""
        return _one_or_several(
            await service.admitted(service.searching, request, lambda index: index.search_from(id, asked))
        )

    @router.get("/photos/{id:path}", response_class=Response, responses=_JPEG)
    async def photo(request: Request, id: str, size: Size = LARGE_THUMBNAIL_SIZE) -> Response:
        """An indexed photo as a JPEG, by its `picture` or its `id`."""
        content = await service.admitted(service.drawing, request, lambda index: index.jpeg(id, size))
        caching = "private, max-age=3600" if answers.is_picture(id) else "no-cache"  # an id may get another picture
        return Response(content, media_type="image/jpeg", headers={"Cache-Control": caching})

    @router.get("/items/{id:path}", response_model=schemas.Photo)
    async def item(request: Request, id: str) -> Response:
        """An item's name, labels and fields."""
        return Json(await service.admitted(service.drawing, request, lambda index: index.item(index.find(id)[0])))

    @router.get("/labels", response_model=dict[str, int])
    async def labels(request: Request) -> Response:
        """How many photos have each label."""
        return Json(
            await service.admitted(service.drawing, request, lambda index: index.searcher.snapshot.label_counts)
        )

    @router.get("/columns", response_model=dict[str, str])
    async def columns() -> Response:
        """Each column's type: text, number or flag."""
        known = service.index.searcher.snapshot.columns
        return Json({column.name: column.type for name, column in known.items() if name != LABEL})

    @router.get("/columns/{name:path}", response_model=list[str])
    async def column_values(request: Request, name: str) -> Response:
        """Up to a hundred of a column's commonest values."""

        def values(index: answers.Answers) -> list[str]:
            snapshot = index.searcher.snapshot
            column, parts = known_column(name, snapshot.columns), (snapshot.catalogue, snapshot.journal.catalogue)
            found = (shown(value) for part in parts for value in part.commonest(column, _MOST_VALUES_OFFERED))
            return list(dict.fromkeys(found))[:_MOST_VALUES_OFFERED]

        return Json(await service.admitted(service.drawing, request, values))

    @router.get("/min-score", response_model=Suggestion | None)
    async def suggested_min_score(request: Request) -> Response:
        """A value for `min_score`, with its rates on the index's own photos. Null where they are too few."""
        try:
            return Json(
                asdict(await service.admitted(service.drawing, request, lambda index: index.searcher.suggestion()))
            )
        except TooFewPhotos:
            return Json(None)

    return router


def _is_given(value: object) -> bool:
    return value is not None


def _one_or_several(found: list[dict[str, Any]]) -> Response:
    """Several boxes get a list."""
    return Json(found[0] if len(found) == 1 else found)
