"""The routes that write. A change is on disk, and shows in searches, when it is answered."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response

from lookalike.index import edits
from lookalike.server import bodies, schemas
from lookalike.server.answers import Answers, sent_picture
from lookalike.server.service import Json, Service


def routes(service: Service) -> APIRouter:
    router = APIRouter()

    async def change(
        request: Request,
        put: Mapping[str, tuple[bytes, schemas.Described]],
        patch: Mapping[str, schemas.Described],
        delete: Sequence[str | int] = (),
    ) -> list[dict[str, Any]]:
        """Gives the items that were put or patched, as they are now."""

        def work(index: Answers) -> list[dict[str, Any]]:
            def own(id: object) -> str:
                return index.own_id(edits.as_id(id))

            additions = [
                replace(
                    edits.Addition.of(content, about.label, about.fields, own(id)), source=sent_picture("body", content)
                )
                for id, (content, about) in put.items()
            ]
            told = [(own(id), edits.as_told(about.label, about.fields)) for id, about in patch.items()]
            ids = edits.edit(service.index.store, additions, told, list(map(own, delete)), by_id_alone=True)
            service.index.look()
            now = replace(index, searcher=service.index.searcher)
            items = (now.searcher.snapshot.with_ids([id]) for id in [*ids, *(id for id, _ in told)])
            return [now.item(min(found, key=lambda item: item.status)) for found in items if found]

        return await service.run(service.writing, request, work)

    @router.put(
        "/items/{id:path}",
        response_model=schemas.Photo,
        openapi_extra=bodies.described(schemas.Upload, takes_pictures=True),
    )
    async def put(request: Request, id: str, given: Annotated[schemas.UploadParameters, Query()]) -> Response:
        """Add an item, or replace its picture and what is given. The body is the picture, a form with it, or JSON."""
        with service.admission.place():
            body = await bodies.read_body(request, lists=("label", "field"))
            values = {"label": given.label or None, "fields": _fields(given.field)}
            if body.is_json:
                upload = bodies.validated(schemas.Upload, values | body.values)
                return Json((await change(request, {id: (upload.picture, upload)}, {}))[0])
            if len(body.pictures) != 1:
                raise HTTPException(400, f"The form has {len(body.pictures)} files. Send the item's one picture.")
            about = bodies.validated(schemas.Described, _with_form(values, body.values))
            return Json((await change(request, {id: (body.pictures[0][1], about)}, {}))[0])

    @router.patch("/items/{id:path}", response_model=schemas.Photo, openapi_extra=bodies.described(schemas.Described))
    async def patch(request: Request, id: str) -> Response:
        """Change an item's label and fields. The others stay."""
        with service.admission.place():
            return Json((await change(request, {}, {id: await bodies.read_json(request, schemas.Described)}))[0])

    @router.delete("/items/{id:path}", status_code=204)
    async def delete(request: Request, id: str) -> Response:
        """Take an item out. Updates leave it out."""
        with service.admission.place():
            await change(request, {}, {}, [id])
        return Response(status_code=204)

    @router.post("/items", response_model=list[schemas.Photo], openapi_extra=bodies.described(schemas.Changes))
    async def change_many(request: Request) -> Response:
        """Many changes as one: if one fails, none is made."""
        with service.admission.place():
            asked = await bodies.read_json(request, schemas.Changes)
            uploads = {id: (upload.picture, upload) for id, upload in asked.put.items()}
            return Json(await change(request, uploads, asked.patch, asked.delete))

    return router


def _fields(pairs: Sequence[str]) -> dict[str, list[str]]:
    fields: dict[str, list[str]] = {}
    for column, sign, value in (pair.partition("=") for pair in pairs):
        if not sign:
            raise HTTPException(422, f"field: {column} is not COLUMN=VALUE, as in field=price=7.")
        fields.setdefault(column, []).append(value)
    return fields


def _with_form(values: dict[str, Any], form: dict[str, Any]) -> dict[str, Any]:
    """A form has `label` and `field` as the address does, or `fields` as JSON."""
    try:
        fields = {**values["fields"], **_fields(form.get("field", ())), **json.loads(form.get("fields", "{}"))}
    except (ValueError, TypeError, RecursionError):
        raise HTTPException(422, 'fields: give a JSON object, such as {"price": 7}.') from None
    return values | {name: value for name, value in form.items() if name != "field"} | {"fields": fields}
