"""The routes that write. A change is on disk, and shows in searches, when it is answered."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response

from lookalike.index import edits
from lookalike.index.additions import Addition, as_edits, as_id
from lookalike.index.filters import Where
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
        where: Where | None = None,
    ) -> tuple[list[dict[str, Any]], edits.Removal]:
        """Gives the items that were put or patched, as they are now, and what was removed."""

        def work(index: Answers) -> tuple[list[dict[str, Any]], edits.Removal]:
            def own(id: object) -> str:
                return index.own_id(as_id(id))

            additions = [
                Addition(sent_picture("body", content), as_edits(about.labels, about.fields), own(id))
                for id, (content, about) in put.items()
            ]
            changes = [(own(id), as_edits(about.labels, about.fields)) for id, about in patch.items()]
            store, removals = service.index.store, list(map(own, delete))
            done = edits.edit(store, additions, changes, removals, removing_where=where, by_id_alone=True)
            if store.read_finished().num_rows <= edits.ERASED_AT_ONCE:
                edits.tidy_up(store)
            else:  # which can take minutes, while further changes go on
                service.tidying.submit(edits.tidy_up, store)
            service.index.look()
            now = replace(index, searcher=service.index.searcher)
            items = (now.searcher.snapshot.with_ids([id]) for id in [*done.names, *(id for id, _ in changes)])
            shown = [now.item(min(found, key=lambda item: item.status)) for found in items if found]
            return shown, edits.Removal(done.num_removed, not now.searcher.snapshot.state.has_removed)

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
            values = _joined({"label": given.label} if given.label else {}, given.field, body)
            if body.is_json:
                about: Any = bodies.validated(schemas.Upload, values)
            elif len(body.pictures) == 1:
                about = bodies.validated(schemas.Described, values)
            else:
                raise HTTPException(400, f"The form has {len(body.pictures)} files. Send the item's one picture.")
            (item,), _ = await change(
                request, {id: (about.picture if body.is_json else body.pictures[0][1], about)}, {}
            )
        return Json(item)

    @router.patch("/items/{id:path}", response_model=schemas.Photo, openapi_extra=bodies.described(schemas.Described))
    async def patch(request: Request, id: str) -> Response:
        """Change an item's label and fields. The others stay."""
        with service.admission.place():
            items, _ = await change(request, {}, {id: await bodies.read_json(request, schemas.Described)})
        return Json(items[0])

    @router.delete("/items/{id:path}", status_code=204)
    async def delete(request: Request, id: str) -> Response:
        """Take an item out. Updates leave it out. The header Lookalike-Erased says whether it has left the disk."""
        with service.admission.place():
            _, removal = await change(request, {}, {}, [id])
        return Response(status_code=204, headers=_on_erasing(removal))

    @router.delete("/items", response_model=schemas.Removal)
    async def delete_where(request: Request, asked: Annotated[schemas.Filtering, Query()]) -> Response:
        """Take out every item that a search with this filter could find."""
        with service.admission.place():
            _, removal = await change(request, {}, {}, where=asked.conditions)
        return Json({"removed": removal.count, "erased": removal.is_erased, "note": removal.note})

    @router.post("/items", response_model=list[schemas.Photo], openapi_extra=bodies.described(schemas.Changes))
    async def change_many(request: Request) -> Response:
        """Many changes as one: if one fails, none is made."""
        with service.admission.place():
            asked = await bodies.read_json(request, schemas.Changes)
            uploads = {id: (upload.picture, upload) for id, upload in asked.put.items()}
            items, removal = await change(request, uploads, asked.patch, asked.delete)
        return Json(items, headers=_on_erasing(removal) if asked.delete else None)

    return router


def _fields(pairs: Sequence[str]) -> dict[str, list[str]]:
    fields: dict[str, list[str]] = {}
    for column, sign, value in (pair.partition("=") for pair in pairs):
        if not sign:
            raise HTTPException(422, f"field: {column} is not COLUMN=VALUE, as in field=price=7.")
        fields.setdefault(column, []).append(value)
    return fields


def _joined(label: Mapping[str, Any], pairs: Sequence[str], body: bodies.Body) -> dict[str, Any]:
    """What the address and the body give, each once. A form has `field` as the address does, or `fields` as JSON."""
    values = dict(body.values)
    fields = values.pop("fields", {})
    with suppress(ValueError, RecursionError):
        fields = json.loads(fields, object_pairs_hook=bodies.each_once) if isinstance(fields, str) else fields
    if not isinstance(fields, dict):
        raise HTTPException(422, 'fields: give a JSON object, such as {"price": 7}.')
    given = _fields([*pairs, *([] if body.is_json else values.pop("field", ()))])
    return bodies.each_once(
        [*label.items(), *values.items(), ("fields", bodies.each_once([*given.items(), *fields.items()]))]
    )


def _on_erasing(removal: edits.Removal) -> dict[str, str]:
    return {"Lookalike-Erased": "true" if removal.is_erased else f"false; {removal.note}"}
