import pytest
from support import crop, save

from lookalike.data.hierarchy import read_hierarchy
from lookalike.data.readers.own_photos import Folder, Manifest
from lookalike.errors import LookalikeError

CLEAN = "path,label,split\nx/a.jpg,007,train\nx/b.jpg,NA,test\nx/c.jpg,None,query\nx/d.jpg,NA,gallery\n"


@pytest.fixture
def read(tmp_path):
    for name in "abcd":
        save(crop("coffee", ord(name)), tmp_path / f"x/{name}.jpg")

    def read(text, encoding="utf-8"):
        (tmp_path / "photos.csv").write_bytes(text.encode(encoding))
        return Manifest(path=str(tmp_path / "photos.csv")).dataset

    return read


def test_labels_stay_text_and_test_means_both_roles(read):
    dataset = read(CLEAN)
    assert list(dataset.records.class_names) == ["007", "NA", "None"]
    assert (dataset.train.tolist(), dataset.query.tolist(), dataset.gallery.tolist()) == ([0], [1, 2], [1, 3])


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n").replace(",", ";").replace("path", "Path").replace("/", "\\"),
        CLEAN.replace(",", "\t").replace("\n", "\r"),
        "My photos, 2024\n\n" + CLEAN.replace("\n", "\n,,\n\n"),
        "sep=;\n" + CLEAN.replace(",", " ; ").replace("train", "TRAIN"),
        "".join(f'"{line}",\n'.replace(",", '","', 2) for line in CLEAN.replace("x/", "./x/").splitlines()),
        "\n".join([CLEAN.splitlines()[0], *reversed(CLEAN.splitlines()[1:])]),
    ],
)
def test_a_manifest_as_people_save_it_reads_as_the_clean_one(read, saved):
    assert read(saved).split_digest == read(CLEAN).split_digest


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("c.jpg", "gone.jpg"), "row 4: there is no file x/gone.jpg"),
        (CLEAN.replace("query", "holdout"), "row 4: the split holdout"),
        (CLEAN.replace("query", ""), "row 4 has no split"),
        (CLEAN.replace("None", "na"), "row 4: the label na differs from NA in row 3"),
        (CLEAN.replace("None", "a, b"), "row 4 has more cells"),
        (CLEAN.replace("None", '"open'), "quotes"),
        (CLEAN.replace("path", "file"), "no header that names path"),
        (CLEAN.replace("label", "labels"), "column labels, but none called label"),
        (CLEAN + "x/a.jpg,008,train\n", "row 6 gives x/a.jpg another label than row 2"),
        (CLEAN.replace("test", "train").replace("gallery", "train"), "query rows but no gallery rows"),
    ],
)
def test_an_ambiguous_manifest_names_the_cause(read, text, message):
    with pytest.raises(LookalikeError, match=message):
        read(text)


def test_labels_that_look_the_same_are_one_class(read):
    dataset = read("path,label\nx/a.jpg,Caf\u00e9 cat\nx/b.jpg,Cafe\u0301\u00a0 cat\n")
    assert list(dataset.records.class_names) == ["Caf\u00e9 cat"]


def test_folders_named_as_splits_give_the_split(tmp_path):
    for number, name in enumerate(["Train/cats/a.jpg", "test/cats/a.jpg", "test/dogs/a.jpg"]):
        save(crop("coffee", number), tmp_path / name)
    dataset = Folder(path=tmp_path).dataset
    assert list(dataset.records.class_names) == ["cats", "dogs"]
    assert (dataset.train.tolist(), dataset.query.tolist(), dataset.gallery.tolist()) == ([0], [1, 2], [1, 2])


def test_another_encoding_says_how_to_save(read):
    with pytest.raises(LookalikeError, match="CSV UTF-8"):
        read(CLEAN, "utf-16")


def test_a_hierarchy_of_any_depth_in_either_column_order(tmp_path):
    file = tmp_path / "is_a.txt"
    file.write_text("Parent Child\nprimate Lemur\nanimal primate\n")
    assert read_hierarchy(file, ["lemur"]) == {"lemur": {"primate"}, "primate": {"animal"}}
    with pytest.raises(LookalikeError, match="No child"):
        read_hierarchy(file, ["car"])
    file.write_text("child,parent\nlemur,primate\nprimate,lemur\n")
    with pytest.raises(LookalikeError, match="circle"):
        read_hierarchy(file, ["lemur"])
