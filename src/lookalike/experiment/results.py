"""What a finished run leaves in its folder and shows in the terminal, with all that is needed to repeat it."""

import os
import platform
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule, Trainer

from lookalike import __version__
from lookalike.cache.features import weights_digest
from lookalike.checkpoint.provenance import method_name
from lookalike.data.module import RetrievalDataModule
from lookalike.data.records import Records
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.evaluation.measures import CURVE_DEPTHS, RECALLS
from lookalike.evaluation.scoring import Evaluation
from lookalike.experiment.folder import RunFolder
from lookalike.experiment.reports.classes import (
    CLASSES_FILE,
    CONFUSIONS_FILE,
    class_scores,
    worst_classes,
    write_class_files,
)
from lookalike.experiment.reports.examples import bit_shares, code_metrics, example_strips
from lookalike.experiment.reports.run_report import RunReport
from lookalike.experiment.reports.side_by_side import HITS_FILE, sampled_hits
from lookalike.experiment.reports.tables import headline, inert_path, write_csv
from lookalike.files import write_json
from lookalike.methods.base import RetrievalModel
from lookalike.nn.backbones.base import Backbone
from lookalike.ranks import from_all_ranks
from lookalike.terminal import note, say, show_skipped, show_table
from lookalike.training.stage import backbone_dtype

PARTIAL = "Scored on a partial copy of the benchmark: not comparable with published figures"

_PACKAGES = ("torch", "torchvision", "pytorch-lightning", "timm", "transformers", "numpy", "pillow")

_NOTHING_SCORED = (
    "No test query has both an image of its class and one of another class to rank, so there is no test figure."
)


def data_provenance(data: RetrievalDataModule) -> dict[str, Any]:
    dataset = data.dataset
    return {
        "data": dataset.name,
        "data_title": data.title,
        "data_options": dict(dataset.rules.options),
        "data_notes": list(dataset.notes),
        "ap_definition": dataset.rules.definition,
        "split_digest": dataset.split_digest,
        "validation_digest": dataset.validation_digest,
        "images": {role: len(getattr(dataset, role)) for role in ("train", "val", "fit", "query", "gallery")},
    }


def backbone_of(model: RetrievalModel) -> Backbone:
    """A run's method has either been loaded with its encoder, or been given its backbone."""
    backbone = model.encoder.extractor.backbone if hasattr(model, "encoder") else model.backbone
    assert isinstance(backbone, Backbone)
    return backbone


def provenance(
    config: Mapping[str, Any], data: RetrievalDataModule, model: LightningModule, trainer: Trainer
) -> dict[str, Any]:
    device, preprocessing = trainer.strategy.root_device, data.loading.plain
    about: dict[str, Any] = {"method": type(model).__name__, "precision": trainer.precision}
    if isinstance(model, RetrievalModel):
        backbone = backbone_of(model)
        preprocessing, dtype = backbone.preprocessing, backbone_dtype(trainer, model.fast_backbone)
        weights = {"backbone": backbone.name, "digest": weights_digest(backbone)}
        about = {"weights": weights, "precision": str(dtype).removeprefix("torch."), "uses_seed": model.uses_seed}
    return {
        **data_provenance(data),
        "seed": config["seed"],
        **about,
        "preprocessing": asdict(preprocessing) | {"as_viewed": data.dataset.records.as_viewed},
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "processes": trainer.world_size,
        "versions": {
            "python": platform.python_version(),
            "lookalike": __version__,
            **{name: version(name) for name in _PACKAGES},
        },
        "config": dict(config),
    }


def costs(model: LightningModule) -> dict[str, float | None]:
    """Every process must ask. A module of the user's keeps no count."""
    if not isinstance(model, RetrievalModel):
        return {}
    return {
        "images_encoded": sum(from_all_ranks(model.run_log.images_encoded)),
        "images_per_second": model.run_log.images_per_second,
        "teacher_images_per_second": model.run_log.teacher_seconds and 1 / model.run_log.teacher_seconds,
    }


def write_queries(folder: RunFolder, evaluation: Evaluation, records: Records) -> None:
    """Each query's AP, in the order of their names, for paired comparisons between runs."""
    queries, precisions = evaluation.task.queries, evaluation.summary.average_precisions
    seen = [None] * len(queries) if evaluation.task.seen is None else evaluation.task.seen.astype(int).tolist()
    rows = (
        (
            inert_path(records.name(queries[row])),
            None if np.isnan(precisions[row]) else float(precisions[row]),
            seen[row],
        )
        for row in np.argsort(records.names[queries], kind="stable")
    )
    write_csv(folder.queries, ["query", "ap", "seen"], rows)


def write_rankings(folder: RunFolder, evaluation: Evaluation, records: Records, depth: int | str) -> None:
    task = evaluation.task
    hits = evaluation.hits(np.arange(len(task.queries)), len(task.gallery) if depth == "all" else int(depth))

    def rows() -> Iterator[tuple[str, int, str, float]]:
        for query, (ids, scores) in zip(task.queries, hits, strict=True):
            name = inert_path(records.name(query))
            for rank, (hit, score) in enumerate(zip(ids.tolist(), scores.tolist(), strict=True), 1):
                yield name, rank, inert_path(records.name(hit)), score

    write_csv(folder.rankings, ["query", "rank", "path", "score"], rows())


def title(metrics: Mapping[str, Any]) -> str:
    about = metrics["provenance"]
    backbone = f" with {about['weights']['backbone']}" if "weights" in about else ""
    data = about.get("data_title", about["data"]) + " (partial)" * metrics["partial"]
    return f"{method_name(about) or 'Scores'}{backbone} on {data}"


def show_result(metrics: Mapping[str, Any]) -> None:
    show_skipped(metrics["skipped"], whole_list="metrics.json")
    for text in [*(f"{caveat}." for caveat in metrics["marks"]), *metrics["notes"]]:
        note(text)
    if rows := headline(metrics):
        say(f"\n{title(metrics)}, {metrics['provenance']['ap_definition']} AP")
        show_table(["figure", "value"], rows)


@dataclass(frozen=True)
class Results:
    dataset: RetrievalSet
    test: Evaluation | None

    def metrics(
        self, more_metrics: Mapping[str, float | None], provenance: Mapping[str, Any], notes: Sequence[str]
    ) -> dict[str, Any]:
        figures = self.test.summary.metrics | code_metrics(self.test) if self.test else {}
        figures |= {"search_ms": self.test.search_milliseconds()} if self.test else {}
        figures |= {name: value for name, value in more_metrics.items() if value is not None}
        partial = self.dataset.rules.partial
        return {
            **figures,
            "partial": partial,
            "marks": [*([PARTIAL] if partial else []), *provenance["marks"]],
            "notes": [
                *self.dataset.notes,
                *notes,
                *([] if {"map", "text_map"} & figures.keys() else [_NOTHING_SCORED]),
            ],
            "data_overview": list(self.dataset.overview),
            "skipped": dict(self.dataset.skipped),
            "provenance": provenance,
        }

    def write(
        self, folder: RunFolder, metrics: Mapping[str, Any], epochs: Sequence[Mapping[str, float]], parent: Path | None
    ) -> RunReport:
        """`parent` is the folder of the sweep or the run that this one is part of."""
        test, records, about = self.test, self.dataset.records, metrics["provenance"]
        trained = sum(any(name.startswith("train/") for name in epoch) for epoch in epochs)
        stored = {**metrics, "epochs_trained": trained, "curves": list(epochs)}
        files, examples = [folder.metrics.name, folder.config.name], dict[str, Any]()
        if test and (depth := about["config"]["save_rankings"]):
            write_rankings(folder, test, records, depth)
        if test and "map" in metrics:
            stored |= _precision_curves(test)
            write_queries(folder, test, records)
            write_json(folder.path / HITS_FILE, sampled_hits(test, records))
            write_class_files(folder.path, classes := class_scores(test, records))
            files += [folder.queries.name, CLASSES_FILE, CONFUSIONS_FILE]
            examples = {
                "strips": example_strips(test, records),
                "bit_shares": bit_shares(test).tolist() if "num_bits" in metrics else [],
                "worst_classes": worst_classes(classes, records),
            }
        name = os.path.relpath(folder.path, parent or folder.path.resolve().parent)
        up = {"All runs": Path(os.path.relpath(parent, folder.path), "report.html").as_posix()} if parent else {}
        links = up | {file: file for file in files}
        report = RunReport(f"{name}: {title(metrics)}", stored, epochs, links=links, **examples)
        report.write(folder.report)
        write_json(folder.metrics, stored)
        return report


def _precision_curves(test: Evaluation) -> dict[str, dict[str, list[float]]]:
    summary, within = test.summary, max(test.task.gallery.size - 1, 1) >= CURVE_DEPTHS
    return {
        "precision_recall": {"recall": RECALLS.round(2).tolist(), "precision": summary.precisions.tolist()},
        "precision_by_n": {
            "n": CURVE_DEPTHS[within].tolist(),
            "precision": summary.precisions_at_depths[within].tolist(),
        },
    }
