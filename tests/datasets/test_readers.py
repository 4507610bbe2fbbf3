import pickle
from pathlib import Path

import layouts
import numpy as np
import pytest
import torch
from PIL import Image
from support import QUICK, ROOT, TINY, metrics, read_csv, write_photos

from lookalike.checkpoint.file import read_checkpoint
from lookalike.data.datasets.cifar10 import Cifar10
from lookalike.data.datasets.imagenet import ImageNet
from lookalike.data.datasets.instances import Holidays
from lookalike.data.datasets.landmarks import Oxford5k, RevisitedOxford
from lookalike.errors import LookalikeError
from lookalike.training.data_images import TRAINED_ON_TEST

# Train, query and gallery images in each small layout; the definition of AP; the full set's size.
EXPECTED = {
    "holidays": (8, 4, 12, "trapezoid", "1,491"),
    "oxford5k": (6, 2, 10, "trapezoid", "55"),
    "oxford105k": (6, 2, 13, "trapezoid", "55"),
    "paris6k": (6, 2, 10, "trapezoid", "55"),
    "roxford5k": (0, 2, 8, "trapezoid", "70"),
    "rparis6k": (0, 2, 8, "trapezoid", "70"),
    "ukbench": (0, 12, 12, "step", "10,200"),
    "caltech101": (6, 6, 6, "step", "8,677"),
    "caltech256": (10, 2, 8, "step", "30,607"),
    "cifar10": (10, 10, 40, "step", "60,000"),
    "imagenet": (16, 4, 16, "step", "1,281,167"),
    "imagenet100": (4, 2, 8, "at 1000", "13,000"),
}
EXPERIMENTS = sorted(
    file.stem
    for file in ROOT.glob("conf/experiment/*.yaml")
    if file.stem.startswith(("hdsh", "spoc")) and file.stem.split("_")[1] in EXPECTED
)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_partial_copy_is_refused_unless_allowed_and_then_marked_everywhere(lookalike, tmp_path, name):
    train, query, gallery, definition, full_size = EXPECTED[name]
    data = f"data={name}", "data.path=set", "data.val_fraction=0", "model=sum"
    assert f"lookalike download {name}" in lookalike.refuses("train", *data, "output_dir=run")
    getattr(layouts, name)(tmp_path / "set")
    assert f"has {full_size} " in lookalike.refuses("train", *data, "output_dir=run")

    shown = lookalike("train", *TINY, *data, "data.allow_partial=true", "output_dir=run").out
    result = metrics("run")
    assert result["provenance"]["images"] == {"train": train, "val": 0, "fit": 0, "query": query, "gallery": gallery}
    assert result["provenance"]["ap_definition"] == definition
    assert result["num_queries"] == query
    assert result["partial"]
    assert "partial" in shown
    assert "partial" in (tmp_path / "run/report.html").read_text()


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_each_published_experiment_runs(lookalike, tmp_path, photos, experiment):
    method, name, *unseen = experiment.split("_")
    getattr(layouts, name)(tmp_path / "set")
    overrides = [*TINY, *QUICK, "backbone.before_relu=false", "data.path=set", "data.allow_partial=true"]
    overrides += [f"data.fit_path={photos}"] if method == "spoc" else ["trainer.limit_train_batches=1"]
    lookalike(
        "train",
        f"experiment={experiment}",
        *overrides,
        *(["data.unseen_classes=2"] if unseen else []),
        "output_dir=run",
    )
    result = metrics("run")
    held_apart = bool(unseen) or name == "caltech256"
    assert result["map"] > result["chance"]
    assert (TRAINED_ON_TEST in result["marks"]) == (method == "hdsh" and not held_apart)
    assert not held_apart or result["map_unseen"] == result["map"]


@pytest.mark.parametrize(
    ("experiment", "name"), [("csq_imagenet100", "imagenet100"), ("proxy_anchor_cub200", "cub200")]
)
def test_each_published_recipe_runs_with_its_own_rates(lookalike, tmp_path, experiment, name):
    getattr(layouts, name)(tmp_path / "set")
    data = "data.path=set", "data.allow_partial=true", "trainer.limit_train_batches=10", "trainer.max_epochs=1"
    result = lookalike.train("run", f"experiment={experiment}", *data)
    lookalike.train("fresh", f"experiment={experiment}", *data, "trainer.max_epochs=0")
    logged = next(row for row in read_csv("run/csv/version_0/metrics.csv") if row["lr-AdamW/head"])
    assert float(logged["lr-AdamW/backbone"]) == pytest.approx(1e-5 if name == "imagenet100" else 1e-4)
    assert result["provenance"]["preprocessing"]["resize"] == ("zoom" if name == "imagenet100" else "crop")
    state, fresh = (read_checkpoint(Path(run, "model.ckpt")).encoder.extractor.state_dict() for run in ("run", "fresh"))
    assert all(map(torch.equal, state.values(), fresh.values())) == (name == "cub200")  # only its head has begun


@pytest.mark.parametrize("labels_from", ["devkit", "folders", "kaggle"])
def test_imagenets_validation_images_come_flat_or_in_class_folders(tmp_path, labels_from):
    layouts.imagenet(tmp_path, labels_from)
    dataset = ImageNet(path=tmp_path, allow_partial=True).dataset
    assert list(map(dataset.records.label, dataset.query)) == layouts.WNIDS


@pytest.mark.parametrize("binary", [False, True])
def test_cifars_official_batches_keep_their_pixels_and_labels(tmp_path, binary):
    layouts.cifar10(tmp_path, binary)
    dataset = Cifar10(path=tmp_path, allow_partial=True).dataset
    image = dataset.records.names.tolist().index(b"cat/data_batch_1_0013.png")
    assert (np.asarray(dataset.records.source(image).load()) == layouts.cifar_pixels(13)).all()
    assert not dataset.notes


def test_a_query_is_cropped_by_its_box_but_never_a_resized_one(tmp_path):
    layouts.oxford5k(tmp_path)

    def query_sizes(**options):
        dataset = Oxford5k(path=tmp_path, allow_partial=True, **options).dataset
        return [dataset.records.source(query).load().size for query in dataset.query.tolist()]

    assert query_sizes() == [(890, 58)] * 2
    file = tmp_path / "jpg/all_souls_000000.jpg"
    Image.open(file).resize((960, 60)).save(file)  # the box would still fit
    assert query_sizes() == [(890, 58)]
    assert query_sizes(crop_queries=False) == [(960, 60), (1024, 64)]


def test_holidays_turns_the_listed_images_and_records_it(tmp_path):
    layouts.holidays(tmp_path)
    (tmp_path / "turn.csv").write_text("Name;Clockwise\n100001.jpg;90\n")
    plain, turned = (
        Holidays(path=tmp_path, allow_partial=True, rotations=file).dataset for file in (None, tmp_path / "turn.csv")
    )
    assert (np.asarray(turned.records.source(1).load()) == np.rot90(plain.records.source(1).load(), -1)).all()
    assert turned.rules.options["rotated_images"] == 1
    assert turned.split_digest != plain.split_digest


def test_any_folder_can_be_added_as_distractors(lookalike, tmp_path):
    layouts.holidays(tmp_path / "set")
    data = "model=sum", "data=holidays", "data.path=set", "data.allow_partial=true"
    plain = lookalike.train("a", *data)
    crowded = lookalike.train("b", *data, f"data.distractors={write_photos(tmp_path / 'more', 4, first=20)}")
    assert crowded["gallery_size"] == plain["gallery_size"] + 16
    assert crowded["map"] < plain["map"]


def test_a_broken_benchmark_image_stops_the_run_and_is_named(lookalike, tmp_path):
    layouts.holidays(tmp_path / "set")
    (tmp_path / "set/jpg/100101.jpg").write_bytes(b"")
    data = "data=holidays", "data.path=set", "data.allow_partial=true", "data.num_workers=1"
    assert "100101.jpg cannot be read: it is empty" in lookalike.refuses("train", *TINY, *data)


def test_ground_truth_may_name_no_class(tmp_path):
    layouts.roxford5k(tmp_path)
    (tmp_path / "gnd_roxford5k.pkl").write_bytes(pickle.dumps({"gnd": range(3)}))
    with pytest.raises(LookalikeError, match=r"builtins\.range"):
        RevisitedOxford(path=tmp_path, allow_partial=True).read()
