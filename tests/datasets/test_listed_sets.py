import csv
import shutil
import tarfile
from collections import Counter
from pathlib import Path

import layouts
import numpy as np
import pytest

from lookalike.data.datasets.benchmark import match_endings
from lookalike.data.datasets.cifar10 import Cifar10
from lookalike.data.datasets.fine_grained import Cars196, Cub200
from lookalike.data.datasets.lists import Coco, Lists, MirFlickr, NusWide, read_list
from lookalike.data.datasets.products import InShop, OnlineProducts
from lookalike.errors import LookalikeError


def sizes(dataset):
    return len(dataset.train_rows), len(dataset.query), len(dataset.gallery)


def without_images(reader, folder, names, **options):
    data = reader(path=folder, val_fraction=0, **options)
    data.given_names = names
    return data.dataset


@pytest.mark.parametrize(
    ("reader", "expected", "definition", "deepest"),
    [
        (NusWide, (6, 2, 6), "at 5000", 10),
        (Coco, (6, 2, 6), "at 5000", 10),
        (MirFlickr, (6, 2, 6), "step", 10),
        (Cub200, (8, 8, 8), "step", 32),
        (Cars196, (8, 8, 8), "step", 32),
        (OnlineProducts, (6, 6, 6), "step", 1000),
        (InShop, (6, 2, 4), "step", 50),
    ],
)
def test_each_publishers_layout_is_read_but_a_part_only_if_allowed(tmp_path, reader, expected, definition, deepest):
    with pytest.raises(LookalikeError, match=f"lookalike download {reader.name}"):
        reader(path=tmp_path).read()
    getattr(layouts, reader.name)(tmp_path)
    with pytest.raises(LookalikeError, match="allow_partial=true"):
        reader(path=tmp_path).read()
    dataset = reader(path=tmp_path, allow_partial=True).dataset
    assert sizes(dataset) == expected
    assert (dataset.rules.definition, dataset.rules.hit_depths[-1], dataset.rules.partial) == (
        definition,
        deepest,
        True,
    )
    assert {dataset.records.source(image).load().size for image in range(len(dataset.records))} == {(48, 40)}


def test_images_of_lists_are_relevant_when_they_share_a_label(tmp_path):
    layouts.lists(tmp_path)
    (tmp_path / "classes.txt").write_text("even\nodd\nthird\n")
    dataset = Lists(path=tmp_path).dataset
    records, query = dataset.records, dataset.query[0]
    assert (records.name(query), records.label(query)) == ("images/6 a.jpg", "even, third")
    assert sorted(int(records.name(image)[7:-6]) for image in dataset.test.truths[""][query].positives) == [
        8,
        9,
        10,
        12,
    ]
    assert (dataset.rules.definition, dataset.rules.partial, dataset.notes) == ("step", False, [])


def test_a_query_with_no_label_scores_0_in_a_figure_of_its_own(lookalike, tmp_path):
    layouts.lists(tmp_path)
    (tmp_path / "test.txt").write_text("images/6 a.jpg 0 0 0\nimages/11 a.jpg 0 1 0\n")
    Path("rows.txt").write_text("".join(f"images/{number} a.jpg\n" for number in range(14)))
    np.save("rows.npy", [[number % 2, 0.5] for number in range(14)])
    (result,) = lookalike("score", "rows.npy", "data=lists", "data.path=.", "--json").json_lines()
    assert (result["map"], result["map_all_queries"]) == (1, 0.5)
    assert "1 query with no label" in result["notes"][0]
    assert "holds 1 of its own queries" in result["notes"][1]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("test.txt", "images/6 a.jpg 2\n", "line 1 is not a path followed by"),
        ("test.txt", "images/6 a.jpg 1 2 0 1\n", "line 1 is not a path followed by"),
        ("test.txt", "images/6 a.jpg 1 0 1\n\nimages/7 a.jpg 0 1\n", "line 3 has 2 flags"),
        ("test.txt", "images/6 a.jpg 1 0\n", "3 in train.txt, 2 in test.txt"),
        ("test.txt", "images/0 a.jpg 0 1 0\n", "gives images/0 a.jpg other labels"),
        ("test.txt", "images/6 a.jpg 1 0 1\ngone.jpg 0 1 0\n", "No one file is gone.jpg.* 2 images in test.txt"),
        ("train.txt", "\n", "is empty"),
        ("classes.txt", "even\nodd\n", "3 different names"),
    ],
)
def test_a_bad_list_names_the_cause(tmp_path, name, text, message):
    layouts.lists(tmp_path)
    (tmp_path / name).write_text(text)
    with pytest.raises(LookalikeError, match=message):
        Lists(path=tmp_path).read()


def test_a_path_is_matched_by_its_ending_only_where_that_is_unambiguous():
    listed = ["/a/cats/1.jpg", "/a/dogs/1.jpg", "/a/2.jpg", "/a/3.jpg"]
    files = ["b/dogs/1.jpg", "b/2.jpg", "b/3.jpg", "c/3.jpg"]
    assert match_endings(listed, files) == {"/a/dogs/1.jpg": "b/dogs/1.jpg", "/a/2.jpg": "b/2.jpg"}


@pytest.mark.parametrize(
    ("reader", "layout"), [(Cub200, {}), (Cars196, {}), (Cars196, {"devkit": True})], ids=["cub", "cars", "devkit"]
)
def test_boxes_and_the_classification_split_are_recorded_options(tmp_path, reader, layout):
    getattr(layouts, reader.name)(tmp_path, **layout)
    options = {"split": "classification", "crop_to_boxes": True}
    dataset = reader(path=tmp_path, allow_partial=True, **options).dataset
    assert (sizes(dataset), dataset.rules.options) == ((4, 12, 12), options)
    assert set(dataset.records.boxes.values()) == {(4, 2, 34, 22)}


def test_inshop_takes_the_large_images_only_where_the_usual_ones_are_missing(tmp_path):
    for images in ("img_highres", "img"):
        layouts.inshop(tmp_path, images)
        assert InShop(path=tmp_path, allow_partial=True).read().rules.options == {"high_resolution": images != "img"}


def test_cifars_other_split_keeps_the_training_images_in_the_gallery(tmp_path):
    names = [f"{label}/{number}.png" for label in layouts.CIFAR_CLASSES for number in range(6000)]
    dataset = without_images(Cifar10, tmp_path, names, train_in_gallery=True)
    assert sizes(dataset) == (5000, 1000, 59_000)
    assert dataset.overlaps_test(dataset.train)


def test_the_real_hashing_lists(real_data):
    voc = Lists(path=real_data / "voc2007").dataset
    assert (sizes(voc), voc.records.labels.shape) == ((938, 313, 1249), (2500, 20))
    assert voc.records.label(voc.gallery[0]) == "bicycle, person"
    names = [f"mirflickr/im{number}.jpg" for number in range(1, 25_001)]
    flickr = without_images(MirFlickr, real_data / "lists/mirflickr", names)
    assert (sizes(flickr), flickr.rules.partial) == ((4000, 1000, 20_000), False)
    assert "419 with no label" in flickr.overview[0]
    assert "19 queries with no label" in flickr.notes[0]
    assert {
        name: len(read_list(real_data / "lists/nuswide21" / name)) for name in NusWide.usual_sizes
    } == NusWide.usual_sizes


def test_the_real_lists_of_cub_and_cars(real_data):
    birds = [line.split()[1] for line in (real_data / "cub200/images.txt").read_text().splitlines()]
    cars = [f"car_ims/{number:06}.jpg" for number in range(1, 16_186)]
    for reader, folder, names, expected in [
        (Cub200, "cub200", birds, {"disjoint": (5864, 5924), "classification": (5994, 5794)}),
        (Cars196, "lists/cars196", cars, {"disjoint": (8054, 8131), "classification": (8144, 8041)}),
    ]:
        found = {split: sizes(without_images(reader, real_data / folder, names, split=split))[:2] for split in expected}
        assert found == expected
    assert sizes(Cub200(path=real_data / "cub200", allow_partial=True).dataset) == (2864, 2930, 2930)


def test_the_real_lists_of_online_products(real_data, tmp_path):
    with tarfile.open(real_data / "lists/sop.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    names = [word for file in tmp_path.glob("sop/*") for word in file.read_text().split() if "/" in word]
    dataset = without_images(OnlineProducts, tmp_path / "sop", names)
    assert sizes(dataset) == (59_551, 60_502, 60_502)
    assert [len(dataset.records.classes_among(ids)) for ids in (dataset.train, dataset.query)] == [11_318, 11_316]
    assert len(set().union(*dataset.parents.values())) == 12


def write_grocery_lists(manifest, folder):
    """The publisher's lists, as far as the part tells: a photo that it left out lies after each that it kept."""
    rows = list(csv.DictReader(manifest.read_text().splitlines()))
    classes = {label: number for number, label in enumerate(Counter((row["label"], row["parent"]) for row in rows))}
    lines = [f"{label},{number},{parent}\n" for (label, parent), number in classes.items()]
    (folder / "classes.csv").write_text("Class Name (str),Class ID (int),Coarse Class Name (str)\n" + "".join(lines))
    for split in ("train", "test"):
        kept = [f"{row['path']}, {classes[row['label'], row['parent']]}, 0\n" for row in rows if row["split"] == split]
        (folder / f"{split}.txt").write_text("left out.jpg, 0, 0\n".join(kept))


@pytest.mark.parametrize("name", ["caltech101", "grocery", "cub200"])
def test_the_results_pages_manifests_are_written_byte_for_byte(lookalike, real_data, tmp_path, name):
    part, folder = real_data / name, tmp_path / "data" / name
    folder.mkdir(parents=True)
    if name == "grocery":
        write_grocery_lists(part / "manifest.csv", folder)
    for file in part.glob("*.txt"):
        shutil.copyfile(file, folder / file.name)
    for file in part.glob("101_*"):
        (folder / file.name).symlink_to(file)
    lookalike("splits", name)
    for expected in part.glob("*.csv"):
        assert (folder / expected.name).read_bytes() == expected.read_bytes()
    (folder / expected.name).write_text("mine")
    assert "holds something else" in lookalike.refuses("splits", name)
