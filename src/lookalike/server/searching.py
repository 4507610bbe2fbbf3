"""The routes that read."""

from dataclasses import asdict
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, HTTPException, Query, Request, Response

from lookalike.images.decode import LARGE_THUMBNAIL_SIZE
from lookalike.index import search as index_search
from lookalike.index.calibration import Suggestion, TooFewPhotos
from lookalike.index.items import LABEL
from lookalike.server import answers, bodies, limits, schemas
from lookalike.server.service import Json, Service

Asked = Annotated[schemas.Search, Query()]
Size = Annotated[int, Query(ge=16, le=2048, description="No side is longer.")]

_JPEG: dict[Any, Any] = {200: {"content": {"image/jpeg": bodies.BINARY}}}
_QUERY = bodies.described(schemas.JsonSearch, takes_pictures=True)


def routes(service: Service) -> APIRouter:
    router = APIRouter()

    async def search_body(request: Request, asked: schemas.Search, most: int) -> list[dict[str, Any]]:
        with service.admission.place():
            body = await bodies.read_body(request, lists=("where",))
            if body.values:
                given = asked.model_dump(exclude_defaults=True)
                if twice := sorted(given.keys() & body.values.keys()):
                    raise HTTPException(422, f"{twice[0]}: it is in the address and in the body. Give it once.")
                asked = bodies.validated(schemas.JsonSearch if body.is_json else schemas.Search, given | body.values)
            queries: list[tuple[str, index_search.Query]] = [
                (name, answers.sent_picture(name, content)) for name, content in body.pictures
            ]
            if asked.text is not None:  # the body may then be empty
                queries = [
                    *(query for query, (_, sent) in zip(queries, body.pictures, strict=True) if sent),
                    (asked.text, asked.text),
                ]
            if isinstance(asked, schemas.JsonSearch):
                queries += [(text, text) for text in asked.texts]
                rows = [*([] if asked.vector is None else [asked.vector]), *asked.vectors]
                queries += [("vector", np.array(row)) for row in rows]
            if not 0 < len(queries) <= most:
                raise HTTPException(
                    400, f"The body has {len(queries)} queries. /search takes one, and /search/batch several."
                )
            return await service.run(service.searching, request, lambda index: index.search(queries, asked))

    @router.post("/search", response_model=schemas.Answer, openapi_extra=_QUERY)
    async def search(request: Request, asked: Asked) -> Response:
        """The photos most like the query. The body is a picture, a form with one, JSON, or empty beside `text`."""
        return Json((await search_body(request, asked, most=1))[0])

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
        return Json(await service.admitted(service.searching, request, lambda index: index.search_from(id, asked)))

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

    @router.get("/min-score", response_model=Suggestion | None)
    async def suggested_min_score(request: Request) -> Response:
        """A value for `min_score`, with its rates on the index's own photos. Null where they are too few."""
        try:
            return Json(
                asdict(await service.admitted(service.measuring, request, lambda _: service.index.suggestion()))
            )
        except TooFewPhotos:
            return Json(None)

    return router
