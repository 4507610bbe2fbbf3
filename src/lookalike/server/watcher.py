"""Keeping up with an index that other programs change."""

import threading
from pathlib import Path

from PIL import Image

from lookalike.errors import LookalikeError
from lookalike.images.decode import ImageSource
from lookalike.index.calibration import Suggestion, suggest_min_score
from lookalike.index.search import Options, Searcher
from lookalike.index.storage.folder import IndexStore, Snapshot
from lookalike.terminal import note

SECONDS_BETWEEN_LOOKS = 0.5
_GROWTH_TO_MEASURE_AGAIN = 0.1


class IndexWatcher:
    """`searcher` is replaced only by one that is ready. While the index cannot be read, the last one stays."""

    def __init__(self, index: Path) -> None:
        self._store = IndexStore(index)
        self.searcher = _ready(self._store.read_finished(to_search=True))
        self.problem: str | None = None
        self._suggested: tuple[object, int, Suggestion] | None = None

    def watch(self, stopped: threading.Event) -> None:
        while not stopped.wait(SECONDS_BETWEEN_LOOKS):
            self.look()

    def look(self) -> None:
        before = self.searcher.snapshot
        try:
            now = self._store.read_finished(before, to_search=True)
            if (now.header, now.catalogue.state) != (before.header, before.catalogue.state):
                self.searcher = _ready(now)
            self.problem = None
        except (LookalikeError, OSError, MemoryError) as error:
            if self.problem != str(error):
                note(f"Still serving the index as it was. {error}")
            self.problem = str(error)

    def suggestion(self) -> Suggestion:
        """It takes seconds to measure, and a few photos more or less do not move it."""
        searcher = self.searcher
        encoder, size = searcher.snapshot.header.encoder, len(searcher.snapshot.catalogue)
        known = self._suggested
        if not known or known[0] != encoder or abs(size - known[1]) > _GROWTH_TO_MEASURE_AGAIN * size:
            self._suggested = known = encoder, size, suggest_min_score(searcher)
        return known[2]


def _ready(snapshot: Snapshot) -> Searcher:
    """A first search builds the gallery, and loads its kernels."""
    searcher = Searcher(snapshot)
    searcher.search([ImageSource(Image.new("RGB", (64, 64)))], Options())
    return searcher
