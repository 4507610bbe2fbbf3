"""One job: claiming its folder, and getting it onto as many processes as it asks for."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from pytorch_lightning import LightningModule

from lookalike.cache.features import weights_digest
from lookalike.data.module import RetrievalDataModule
from lookalike.data.sources.checking import checking_together
from lookalike.errors import LookalikeError, require_count, require_switch
from lookalike.experiment.also_test import further_data
from lookalike.experiment.build import build_data, build_model
from lookalike.experiment.code import code_of
from lookalike.experiment.folder import RunFolder
from lookalike.experiment.foreign_keys import without_foreign_keys
from lookalike.experiment.identity import Identity
from lookalike.experiment.resuming import resume_point
from lookalike.experiment.run import RunPlan, run
from lookalike.experiment.trainer import join_cluster, make_trainer, quieten_lightning
from lookalike.experiment.unused_keys import notes_on_unused
from lookalike.experiment.worker import run_in_new_processes
from lookalike.files import file_digest
from lookalike.methods.base import RetrievalModel
from lookalike.methods.supervised import SupervisedModel
from lookalike.nn.backbones.base import Backbone
from lookalike.ranks import from_all_ranks
from lookalike.terminal import note, say_wrapped
from lookalike.training.recipe import DEFAULT_EPOCHS
from lookalike.training.starting import model_file
from lookalike.training.teacher import checkpoint_of


def run_job(
    config: Mapping[str, Any],
    typed: Sequence[str],
    needs_validation: bool = False,
    sweep: Path | None = None,
    siblings: Callable[[], Sequence[Mapping[str, Any]]] = tuple,
) -> dict[str, Any]:
    """Returns the run's metrics; on a cluster, only in its first process.

    Args:
        typed: the keys that the user has set.
        siblings: returns the `model` configs of the sweep's other methods.
    """
    quieten_lightning()
    cluster = join_cluster(config["trainer"])
    if cluster and not cluster.is_global_zero:
        own = None
        with suppress(LookalikeError):  # the first process reports it
            own = _read_data(without_foreign_keys(config, typed, siblings)[0])
        if plan := cluster.broadcast(None):  # the first process decides for all
            data, further = own or (build_data(plan.config), further_data(plan.config))
            run(plan, build_model(plan.config, lambda: data), data, further)
        return {}

    folder = RunFolder(Path(config["output_dir"]))
    with folder.locked():
        with _marking_failure(config, folder):
            config, notes = without_foreign_keys(config, typed, siblings)
            _check_own_keys(config)
            read_data = cache(partial(_read_data, config))
            model, (data, further) = build_model(config, lambda: read_data()[0]), read_data()
            if needs_validation and not data.dataset.validation:
                raise LookalikeError(
                    "This sweep maximises val/map, and the data has no validation images. Raise data.val_fraction."
                )
            notes += notes_on_unused(config, typed, model, data)
        config, inputs = _settled(config, model, data), data.dataset.split_digest + _checkpoint_digest(config)
        content = data.dataset.content_digest + _weights_digest(model)
        content += "".join(each.dataset.split_digest + each.dataset.content_digest for each in further.values())
        identity = Identity(config, inputs, content, code_of(config, model))
        if folder.check_reuse(identity):
            note(f"{folder.path} has finished already, with these settings.")
            if cluster:
                cluster.broadcast(None)
            return folder.read_metrics()
        with _marking_failure(config, folder):
            resume = resume_point(identity, folder, model)
        with folder.running(identity):
            for line in data.dataset.overview:
                say_wrapped(line)
            for text in notes:
                note(text)
            plan = RunPlan(config, resume, notes, identity.code, str(sweep) if sweep else None)
            if cluster:
                cluster.broadcast(plan)
            if cluster or make_trainer(config["trainer"]).world_size == 1:
                run(plan, model, data, further)
            else:
                run_in_new_processes(plan)
        return folder.read_metrics()


def _check_own_keys(config: Mapping[str, Any]) -> None:
    require_count("seed", config["seed"], least=0, most=2**32 - 1)
    require_switch("save_model", config.get("save_model", True))
    if config["save_rankings"] not in (None, "all"):
        require_count("save_rankings", config["save_rankings"])


def _settled(config: Mapping[str, Any], model: LightningModule, data: RetrievalDataModule) -> Mapping[str, Any]:
    """With the number of epochs, and a nested model's own length."""
    settled, ours = dict(config), model if isinstance(model, SupervisedModel) else None
    if config["trainer"].get("max_epochs") == "auto":
        epochs = ours.recipe.default_epochs(len(data.dataset.train)) if ours else DEFAULT_EPOCHS
        settled["trainer"] = config["trainer"] | {"max_epochs": epochs}
    if ours and ours.nested:
        settled["model"] = config["model"] | {ours.length_key: ours.nested[-1]}
    return settled


def _weights_digest(model: LightningModule) -> str:
    """Of the backbone, and of the checkpoints that the model learns from or starts from."""
    backbone = getattr(model, "backbone", None)
    start = model.start_from if isinstance(model, RetrievalModel) and not model.is_fitted else None
    files = [checkpoint_of(getattr(model, "teacher", None)), model_file(start) if start else None]
    own = weights_digest(backbone) if isinstance(backbone, Backbone) else ""
    return own + "".join(file_digest(file)[:16] for file in files if file)


def _checkpoint_digest(config: Mapping[str, Any]) -> str:
    return file_digest(Path(str(config["checkpoint"])).expanduser())[:16] if "checkpoint" in config else ""


def _read_data(config: Mapping[str, Any]) -> tuple[RetrievalDataModule, dict[str, RetrievalDataModule]]:
    """The run's own, and the further test sets."""
    with checking_together():
        data, further = build_data(config), further_data(config)
        datasets = [each.dataset for each in (data, *further.values())]
    if len(set(from_all_ranks(tuple(dataset.split_digest for dataset in datasets)))) > 1:
        raise LookalikeError("The nodes find different images in data.path. Give each a whole copy of the same data.")
    for dataset in datasets:
        dataset.content_digest  # noqa: B018 (all processes take part in it)
    return data, further


@contextmanager
def _marking_failure(config: Mapping[str, Any], folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except Exception:
        # A sweep's table should show the gap, but results that are there must not be marked as failed.
        if folder.holds_results or (folder.config.exists() and not folder.status.exists()):
            raise
        with folder.running(Identity(config)):
            raise
