"""A request's body: a picture's bytes, a form, or JSON."""

import json
from collections.abc import AsyncGenerator, Iterable
from typing import Any, NamedTuple, TypeVar

from fastapi import HTTPException, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from starlette.formparsers import MultiPartException, MultiPartParser

from lookalike.server import limits

Model = TypeVar("Model", bound=BaseModel)

BINARY = {"schema": {"type": "string", "format": "binary"}}


class Body(NamedTuple):
    pictures: list[tuple[str, bytes]]  # each with its name
    values: dict[str, Any]  # JSON's, or a form's other fields
    is_json: bool = False


class _InMemory(MultiPartParser):
    spool_max_size = 2 * limits.MOST_BODY_BYTES


async def read_body(request: Request, lists: tuple[str, ...] = ()) -> Body:
    """`lists` are the form's fields that may be repeated."""
    content, kind = await limits.read_body(request), request.headers.get("content-type", "").lower()
    if kind.startswith("multipart/"):
        return await _form(request, content, lists)
    if not content.lstrip().startswith(b"{"):  # as no picture does
        return Body([("body", content)], {})
    if sum(map(content.count, (b",", b"[", b"{"))) > limits.MOST_JSON_VALUES:
        raise HTTPException(413, f"The body has over {limits.MOST_JSON_VALUES:,} values. Send fewer at a time.")
    try:
        return Body([], json.loads(content, object_pairs_hook=each_once), is_json=True)
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"The body is not JSON: {error}.") from None


def each_once(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in pairs:
        if name in values:
            raise HTTPException(422, f"{name[:50]}: it is given twice. Give it once.")
        values[name] = value
    return values


async def read_json(request: Request, model: type[Model]) -> Model:
    """Another site's page can send no such type unasked."""
    is_declared = request.headers.get("content-type", "").lower().startswith("application/json")
    if not (body := await read_body(request)).is_json or (request.method == "POST" and not is_declared):
        raise HTTPException(415, "Send a JSON object, with Content-Type: application/json.")
    return validated(model, body.values)


def validated(model: type[Model], values: dict[str, Any]) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise RequestValidationError(
            error.errors(include_url=False, include_context=False, include_input=False)[:1]
        ) from None


def described(json_model: type[BaseModel], *, takes_pictures: bool = False) -> dict[str, Any]:
    """For the OpenAPI document."""
    schema = json_model.model_json_schema()
    text, parts = json.dumps(schema), schema.get("$defs", {})
    for name, part in parts.items():
        text = text.replace(json.dumps({"$ref": f"#/$defs/{name}"}), json.dumps(part))
    content: dict[str, Any] = {"application/json": {"schema": json.loads(text)}}
    if takes_pictures:
        form = {"schema": {"type": "object", "properties": {"file": BINARY["schema"]}}}
        content = {"application/octet-stream": BINARY, "multipart/form-data": form, **content}
    return {"requestBody": {"required": True, "content": content}}


async def _form(request: Request, content: bytes, lists: tuple[str, ...]) -> Body:
    async def stream() -> AsyncGenerator[bytes, None]:
        yield content

    try:
        form = await _InMemory(request.headers, stream(), max_files=limits.MOST_QUERIES).parse()
    except (MultiPartException, ValueError) as error:
        raise HTTPException(400, f"The form cannot be read: {str(error).rstrip('.')}.") from None
    parts = form.multi_items()
    pictures = [(value.filename or name, await value.read()) for name, value in parts if not isinstance(value, str)]
    texts = [(name, value) for name, value in parts if isinstance(value, str)]
    await form.close()
    repeated = {name: [value for other, value in texts if other == name] for name, _ in texts if name in lists}
    return Body(pictures, each_once(pair for pair in texts if pair[0] not in lists) | repeated)
