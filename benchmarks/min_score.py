"""How the suggested `min_score` does on photos that the index has not seen.

    python benchmarks/min_score.py shop.index data/grocery/test data/caltech101

The first folder holds true queries, and the second photos of things that the index does not hold.
"""

import argparse
import random
from dataclasses import asdict
from pathlib import Path

from measuring import show

from lookalike import PhotoIndex
from lookalike.data.sources.folder import list_images


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("index", "true", "others"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--most", type=int, default=500, help="photos drawn from each folder (default: %(default)s)")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    index = PhotoIndex(options.index)
    suggestion = index.suggest_min_score()

    def matched(folder: Path) -> float:
        names = list_images(folder)
        queries = [folder / name for name in random.Random(0).sample(names, min(options.most, len(names)))]
        return sum(map(len, index.search_many(queries, 1, min_score=suggestion.min_score))) / len(queries)

    rates = {"true_kept": matched(options.true), "others_turned_away": 1 - matched(options.others)}
    show({"suggestion": asdict(suggestion), **rates}, options.json)


if __name__ == "__main__":
    main()
