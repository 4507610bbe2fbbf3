"""One rule for every route: a request is taken just as it was sent, or refused."""

from urllib.parse import unquote_to_bytes

from fastapi import HTTPException, Request


async def require_known_parameters(request: Request) -> None:
    """FastAPI would drop a parameter that it does not know, and all but the last of one that is repeated."""
    try:
        unquote_to_bytes(request.scope["raw_path"] + b"?" + request.scope["query_string"]).decode()
    except UnicodeError:
        raise HTTPException(400, "The address is not UTF-8. Write ü as %C3%BC.") from None
    about = request.app.openapi()["paths"][request.scope["route"].path_format][request.method.lower()]
    known = {each["name"]: each["schema"] for each in about.get("parameters", ()) if each["in"] == "query"}
    for name in request.query_params:
        if name not in known:
            fix = f"To filter by a column, give where={name}=VALUE" if "where" in known else "/docs lists them"
            fix = "A column goes under fields" if "field" in known else fix
            raise HTTPException(422, f"{name}: there is no such parameter. {fix}.")
        if known[name].get("type") != "array" and len(request.query_params.getlist(name)) > 1:
            raise HTTPException(422, f"{name}: it is given twice. Give it once.")
    has_body = request.headers.get("content-length", "0") != "0" or "transfer-encoding" in request.headers
    if has_body and request.method in ("GET", "DELETE"):
        raise HTTPException(422, f"{request.method} takes no body. Give its parameters in the address.")
