"""The SPoC paper's patch matching, as a figure: how many of the closest local features show the query's own object?"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import normalize

from lookalike.data.retrieval_set import RetrievalSet
from lookalike.experiment.build import build, build_data
from lookalike.experiment.code import code_of
from lookalike.experiment.folder import RunFolder
from lookalike.experiment.identity import Identity
from lookalike.experiment.matching import (
    LocalFeatures,
    cells_of,
    closest_matches,
    draw_matches,
    fisher_embedded,
    picture_to_match,
    sift_of,
)
from lookalike.experiment.reports.tables import inert_path, write_csv
from lookalike.experiment.results import PARTIAL, data_provenance
from lookalike.files import write_json
from lookalike.terminal import note, progress_bar

MATCHES_PICTURE = "matches.jpg"

_MOST_QUERIES, _POSITIVES_EACH, _MATCHES = 15, 2, 20
_TITLES = {"deep": "deep features", "fisher": "Fisher-embedded SIFT", "sift": "SIFT"}


def match_patches(config: Mapping[str, Any], kind: str) -> None:
    """Writes a run folder whose figure is `true_matches`. A match is true if its image is a positive of the query."""
    data, folder = build_data(config), RunFolder(Path(config["output_dir"]))
    dataset = data.dataset
    identity = Identity(config, dataset.split_digest, dataset.content_digest, code_of(config, None))
    with folder.locked():
        if folder.check_reuse(identity):
            note(f"{folder.path} has finished already, with these settings.")
            return
        with folder.running(identity):
            queries, pool = _choose_images(dataset)
            pictures = {image: picture_to_match(dataset.records.source(image)) for image in [*queries, *pool]}
            backbone = build(config["backbone"]) if kind == "deep" else None
            with progress_bar() as bar:
                each = bar.track(pictures.values(), description="Finding local features")
                found = [cells_of(picture, backbone) if backbone else sift_of(picture) for picture in each]
            features = dict(zip(pictures, fisher_embedded(found) if kind == "fisher" else found, strict=True))

            shares = [_true_share(dataset, query, pool, features) for query in queries]
            names = [inert_path(dataset.records.name(query)) for query in queries]
            write_csv(folder.queries, ["query", "ap"], zip(names, shares, strict=True))
            first, positive = queries[0], pool[0]
            matches = {_TITLES[kind]: closest_matches(features[first], features[positive], _MATCHES)}
            draw_matches(folder.path / MATCHES_PICTURE, pictures[first], pictures[positive], matches)
            partial = dataset.rules.partial
            figures = {"true_matches": float(np.mean(shares)), "num_queries": len(queries), "gallery_size": len(pool)}
            about = data_provenance(data) | {"code": identity.code, "uses_seed": False}
            write_json(
                folder.metrics, figures | {"partial": partial, "marks": [PARTIAL] * partial, "provenance": about}
            )


def _choose_images(dataset: RetrievalSet) -> tuple[list[int], list[int]]:
    """Some queries, and a pool with the first positives of each. A query's own file is never among its positives."""
    task, records = dataset.test, dataset.records
    assert task is not None
    truth = next(iter(task.truths.values()))
    shuffled = records.shuffled(task.queries).tolist()
    query_files = {records.name(query) for query in shuffled}
    others = {
        query: [
            image
            for image in records.shuffled(truth[query].positives).tolist()
            if records.name(image) not in query_files
        ]
        for query in shuffled
    }
    queries = [query for query in shuffled if others[query]][:_MOST_QUERIES]
    return queries, list(dict.fromkeys(image for query in queries for image in others[query][:_POSITIVES_EACH]))


def _true_share(dataset: RetrievalSet, query: int, pool: list[int], features: Mapping[int, LocalFeatures]) -> float:
    """Each of the query's features has one nearest feature in the pool. Of those pairs, the closest ones count."""
    assert dataset.test is not None
    positives, junk = next(iter(dataset.test.truths.values()))[query]
    judged = [image for image in pool if image not in junk]
    owners = np.concatenate([np.full(len(features[image].vectors), image) for image in judged])
    if not len(owners) or not len(features[query].vectors):
        return 0.0
    candidates = normalize(torch.cat([features[image].vectors for image in judged]))
    cosines, nearest = (normalize(features[query].vectors) @ candidates.T).max(dim=1)
    closest = nearest[cosines.argsort(descending=True)[:_MATCHES]].numpy()
    return float(np.isin(owners[closest], positives).mean())
