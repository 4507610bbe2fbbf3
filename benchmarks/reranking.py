"""What each re-ranker adds to one search, in milliseconds, on an index of a pooled model.

    python benchmarks/reranking.py holidays.index holidays/jpg

Each query is asked twice: verification keeps the features of pictures that it has seen.
"""

import argparse
import random
import statistics
import time
from pathlib import Path

from measuring import show

from lookalike import PhotoIndex
from lookalike.data.sources.folder import list_images
from lookalike.reranking import geometric
from lookalike.reranking.names import RERANKINGS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("index", type=Path)
    parser.add_argument("queries", type=Path)
    parser.add_argument("--count", type=int, default=5, help="of queries (default: %(default)s)")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    index, names = PhotoIndex(options.index), random.Random(0).sample(list_images(options.queries), options.count)

    def ms(rerank: str | None, name: str) -> float:
        start = time.perf_counter()
        index.search(options.queries / name, rerank=rerank)
        return 1000 * (time.perf_counter() - start)

    def first_and_again(rerank: str | None, name: str) -> tuple[float, float]:
        geometric._features.cache_clear()
        return ms(rerank, name), ms(rerank, name)

    times = {
        rerank: [
            statistics.median(each) for each in zip(*(first_and_again(rerank, name) for name in names), strict=True)
        ]
        for rerank in (None, *RERANKINGS)
    }
    plain = times.pop(None)[1]
    added = {rerank: {"first": first - plain, "again": again - plain} for rerank, (first, again) in times.items()}
    show({"plain": plain, "added": added}, options.json)


if __name__ == "__main__":
    main()
