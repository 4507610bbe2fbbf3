"""INRIA Holidays (Jégou, Douze and Schmid, 2008)."""

import re
from pathlib import PurePosixPath

import numpy as np

from lookalike.data.listing import list_images
from lookalike.data.readers.benchmark import Benchmark
from lookalike.data.records import Records
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.data.truth import ScoringRules

NUM_IMAGES = 1491


class Holidays(Benchmark):
    """An image whose number is divisible by 100 is a query; the rest of its hundred are its positives."""

    def read(self) -> RetrievalSet:
        names = [
            name
            for name in list_images(self.location)
            if re.search(r"(^|/)1\d{5}\.jpg$", name, re.IGNORECASE)
        ]
        partial = self.is_partial("Holidays", expected=NUM_IMAGES, found=len(names))
        numbers = np.array([int(PurePosixPath(name).stem) for name in names])
        return RetrievalSet(
            "holidays",
            Records.of(self.location, names, [str(number // 100) for number in numbers]),
            train=np.flatnonzero(numbers % 100 != 0),
            query=np.flatnonzero(numbers % 100 == 0),
            gallery=np.arange(len(names)),
            rules=ScoringRules(ap="trapezoid", partial=partial),
        )
