"""`lookalike score`: a benchmark's rules, applied to another tool's work."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import hydra
from hydra.errors import HydraException
from omegaconf import OmegaConf

from lookalike.data.datasets.benchmark import Benchmark
from lookalike.data.datasets.landmarks import Landmarks
from lookalike.errors import LookalikeError
from lookalike.evaluation.foreign import NamedSignatures, read_names, score_result_file
from lookalike.evaluation.scoring import Evaluation
from lookalike.experiment.build import build
from lookalike.experiment.config import CONFIG_MODULE, explain_config_error, for_hydra
from lookalike.experiment.results import Results, data_provenance, show_result
from lookalike.search import Codes, Gallery
from lookalike.search.ranking import Ranking


def score(
    file: Path,
    overrides: Sequence[str],
    names: Path | None,
    queries: Path | None,
    query_names: Path | None,
    as_json: bool,
) -> None:
    data = _data_module(overrides)
    given = NamedSignatures.read(file, names) if file.suffix.lower() == ".npy" else None
    given_queries = NamedSignatures.read(queries, query_names) if queries else given
    if isinstance(data, Landmarks):
        data.crop_queries &= queries is not None  # a gallery image's own signature is of the whole image
    if isinstance(data, Benchmark):
        if given and given_queries:
            data.given_names = _all_names(given.names, given_queries.names)
        elif listed := names or data.find_file("holidays_images.dat"):
            data.given_names = sorted(read_names(listed))
    dataset = data.dataset
    if (task := dataset.test) is None:
        raise LookalikeError("This data has no queries to score. Give labelled photos, or query and gallery rows.")

    provenance = data_provenance(data) | {"file": str(file), "marks": []}
    if given and given_queries:
        gallery = given.of(dataset.records, task.gallery)
        if len({(type(each.signatures), each.signatures.bytes_per_image) for each in (given, given_queries)}) > 1:
            raise LookalikeError(f"{queries} and {file} differ in their kind or length. Make both with one model.")
        ranking = Ranking(Gallery(gallery), given_queries.of(dataset.records, task.queries))
        scores = Evaluation(task, ranking).summary.metrics
        kind = (
            f"{gallery.num_bits}-bit codes, by Hamming distance"
            if isinstance(gallery, Codes)
            else "descriptors, by cosine"
        )
        notes = [f"{file} is ranked as {kind}."]
    else:
        scores, notes = score_result_file(file, task, dataset.records).metrics, []
    metrics = Results(dataset, None).metrics(scores, provenance, notes)
    if as_json:
        print(json.dumps(metrics))
    else:
        show_result(metrics)


def _all_names(gallery: Sequence[str], queries: Sequence[str]) -> list[str]:
    """A query's image may be among the gallery's already, perhaps named with its folder."""
    known = {*gallery, *(name.rpartition("/")[2] for name in gallery)}
    return sorted([*gallery, *(name for name in queries if name not in known)])


def _data_module(overrides: Sequence[str]) -> Any:
    if stray := next((override for override in overrides if not override.startswith("data")), None):
        raise LookalikeError(f"score takes only data=NAME and data.* keys, not {stray}.")
    if not any(override.startswith("data=") for override in overrides):
        raise LookalikeError("Say whose rules to score by, such as data=holidays.")
    try:
        with hydra.initialize_config_module(CONFIG_MODULE, version_base="1.3"):
            settings: Any = OmegaConf.to_container(hydra.compose("eval", for_hydra(overrides)).data, resolve=True)
    except HydraException as error:
        raise LookalikeError(explain_config_error(error, "eval", overrides)) from error
    return build(settings)
