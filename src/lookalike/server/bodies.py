"""A request's body: a picture's bytes, a form, or JSON."""

import json
from collections.abc import AsyncGenerator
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
    try:
        return Body([], json.loads(content), is_json=True)
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"The body is not JSON: {error}.") from None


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
        raise RequestValidationError(error.errors()) from None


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
    body = Body([], {})
    for name, value in form.multi_items():
        if not isinstance(value, str):
            body.pictures.append((value.filename or name, await value.read()))
        else:
            body.values[name] = [*body.values.get(name, []), value] if name in lists else value
    await form.close()
    return body
