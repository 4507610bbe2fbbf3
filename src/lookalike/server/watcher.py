"""Keeping up with an index that other programs change."""

import threading
from pathlib import Path

from PIL import Image

from lookalike.guard import explain
from lookalike.images.decode import ImageSource
from lookalike.index.hits import Options
from lookalike.index.search import Searcher
from lookalike.index.storage.folder import IndexStore
from lookalike.terminal import note

SECONDS_BETWEEN_LOOKS = 0.5


class IndexWatcher:
    """`searcher` is replaced only by one that is ready. While the index cannot be read, the last one stays.

    Attributes:
        problem: why the index on disk cannot be read.
        failure: why a search has failed through no fault of its caller's. It holds until one works again.
    """

    def __init__(self, index: Path) -> None:
        self.store = IndexStore(index, to_search=True)
        self.searcher = _tried(Searcher(self.store.read_finished()))
        self.problem: str | None = None
        self.failure: str | None = None
        self._lock = threading.Lock()

    @property
    def status(self) -> str:
        if self.failure or not self.searcher.snapshot.is_intact():
            return "failing"
        return "stale" if self.problem else "ok"

    def watch(self, stopped: threading.Event) -> None:
        while not stopped.wait(SECONDS_BETWEEN_LOOKS):
            self.look()

    def look(self) -> None:
        with self._lock:
            before, failure = self.searcher, self.failure
            try:
                if failure and self._still_works():
                    self.failure = failure = None
                now = self.store.read_finished(afresh=failure is not None)
                if now.journal is not before.snapshot.journal or now.encoder is not before.snapshot.encoder:
                    self.searcher, self.failure = _tried(Searcher(now)), None
                elif now is not before.snapshot:
                    self.searcher = Searcher(now, before)
                self.problem = None
            except Exception as error:  # whatever it is, the last index goes on serving
                if self.problem != (problem := explain(error) or repr(error)):
                    note(f"Still serving the index as it was. {problem}")
                self.problem = problem

    def _still_works(self) -> bool:
        try:
            return bool(_tried(self.searcher))
        except Exception:
            return False


def _tried(searcher: Searcher) -> Searcher:
    """A first search also builds the gallery, and loads its kernels."""
    searcher.search([ImageSource(Image.new("RGB", (64, 64)))], Options())
    if "text" in searcher.snapshot.header.encoder.files:
        searcher.search(["a photo"], Options())
    return searcher
