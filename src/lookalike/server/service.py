"""What all routes share: the index, the threads that work on it, and the form of an answer."""

import asyncio
import json
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from fastapi import Request, Response

from lookalike.errors import LookalikeError
from lookalike.guard import explain
from lookalike.index.storage.damage import Damaged
from lookalike.server import limits
from lookalike.server.access import Access
from lookalike.server.answers import Answers
from lookalike.server.watcher import IndexWatcher

Result = TypeVar("Result")


class Json(Response):
    """In ASCII, as `search --json` prints it: a file's name need not be UTF-8."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()


class Service:
    def __init__(self, index: IndexWatcher, access: Access) -> None:
        self.index, self.access = index, access
        self.identifications = Counter[str]()  # known and unknown
        self.admission = limits.Admission()
        # The encoder takes all cores for one picture. A second thread decodes the next meanwhile.
        self.searching, self.drawing = ThreadPoolExecutor(2), ThreadPoolExecutor(2)
        self.tidying, self.writing = ThreadPoolExecutor(1), ThreadPoolExecutor(1)

    async def run(self, threads: ThreadPoolExecutor, request: Request, work: Callable[[Answers], Result]) -> Result:
        """Hold a place of the `admission`."""

        def attempt() -> Result:
            if not self.index.searcher.snapshot.is_intact():
                self.index.look()
            return work(Answers(self.index.searcher, self.access.shows_paths_to(request)))

        try:
            return await asyncio.wrap_future(threads.submit(attempt))
        except Exception as error:
            is_the_callers = isinstance(error, LookalikeError | ModuleNotFoundError) or hasattr(error, "status_code")
            if threads is self.searching and (isinstance(error, Damaged) or not is_the_callers):
                self.index.failure = explain(error) or repr(error)
            raise

    async def admitted(
        self, threads: ThreadPoolExecutor, request: Request, work: Callable[[Answers], Result]
    ) -> Result:
        with self.admission.place():
            return await self.run(threads, request, work)
