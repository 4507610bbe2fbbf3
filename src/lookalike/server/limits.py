"""How much the server takes on."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

MOST_BODY_BYTES = 25_000_000
MOST_PIXELS = 65_000_000
MOST_REQUESTS = 32
MOST_HITS = 1000
MOST_OFFSET = 10_000
MOST_QUERIES = 64  # in one request
MOST_CHANGES = 10_000  # in one request
MOST_JSON_VALUES = 300_000  # each takes about a hundred bytes once it is parsed
SECONDS_FOR_A_REQUEST_TO_START = 10
SECONDS_FOR_A_BODY = 30
_SECONDS_TO_LINGER = 5


class Admission:
    """Counts the requests that are waiting or at work. Only the event loop touches it."""

    def __init__(self) -> None:
        self.count = 0

    @contextmanager
    def place(self) -> Iterator[None]:
        if self.count >= MOST_REQUESTS:
            raise HTTPException(503, f"{MOST_REQUESTS} requests are waiting. Try again shortly.", {"Retry-After": "1"})
        self.count += 1
        try:
            yield
        finally:
            self.count -= 1


async def read_body(request: Request) -> bytes:
    too_large = HTTPException(413, f"The body is over the limit of {MOST_BODY_BYTES / 1e6:g} MB. Send a smaller image.")
    if int(request.headers.get("content-length", 0)) > MOST_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(SECONDS_FOR_A_BODY):
            async for part in request.stream():
                body += part
                if len(body) > MOST_BODY_BYTES:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"The body did not arrive within {SECONDS_FOR_A_BODY} seconds.") from None
    return bytes(body)


class DrainRefusedBodies:
    """After an early refusal, discards the rest of the body. Closing on it would cost the client the answer."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_more = True

        async def receive_and_note() -> Message:
            nonlocal has_more
            message = await receive()
            has_more = message.get("more_body", False)
            return message

        async def send_and_linger(message: Message) -> None:
            if has_more and message["type"] == "http.response.body" and not message.get("more_body"):
                await send({**message, "more_body": True})
                with suppress(TimeoutError):
                    async with asyncio.timeout(_SECONDS_TO_LINGER):
                        while has_more:
                            await receive_and_note()
                message = {"type": "http.response.body"}
            await send(message)

        await self._app(scope, receive_and_note, send_and_linger)


class Impatient(H11Protocol):
    """Closes a connection that sends nothing, or never ends a request's head. Uvicorn would wait for ever."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._wait()

    def on_response_complete(self) -> None:
        self._wait()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        super().connection_lost(exc)

    def _wait(self) -> None:
        def close_if_idle(last: object) -> None:
            if self.cycle is last:
                self.transport.close()

        if hasattr(self, "_deadline"):
            self._deadline.cancel()
        self._deadline: asyncio.TimerHandle = self.loop.call_later(
            SECONDS_FOR_A_REQUEST_TO_START, close_if_idle, self.cycle
        )
