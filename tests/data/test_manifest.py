import pytest
from support import crop, save

from lookalike.data.datasets.own_photos import Manifest
from lookalike.data.sources.mirror import on_disk
from lookalike.data.sources.source import open_source
from lookalike.data.sources.table import read_hierarchy
from lookalike.errors import LookalikeError

CLEAN = "path,label,split\nx/a.jpg,007,train\nx/b.jpg,NA,test\nx/c.jpg,None,query\nx/d.jpg,NA,gallery\n"


@pytest.fixture
def read(tmp_path):
    for name in "abcd":
        save(crop("coffee", ord(name)), tmp_path / f"x/{name}.jpg")

    def read(text, encoding="utf-8", **options):
        (tmp_path / "photos.csv").write_bytes(text.encode(encoding))
        return Manifest(path=str(tmp_path / "photos.csv"), **options).dataset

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
        CLEAN.replace(",", "   "),
        "Image list\n" + CLEAN.replace("path,label,split", "File Name,class_id,subset"),
        CLEAN.replace("train", "Training").replace("gallery", "index").replace("query", "probe"),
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
        (CLEAN.replace("path", "where"), "no header that names path"),
        (CLEAN.replace("label", "labl"), "column labl, but none called label"),
        ("file,image\nx/a.jpg,x/b.jpg", "each of file and image could be the path"),
        ("path,class,target\nx/a.jpg,1,2", "each of class and target could be the label"),
        ("path,set,subset\nx/a.jpg,train,test", "each of set and subset could be the split"),
        ("path,subset\nx/a.jpg,train\nx/b.jpg,spare", "row 3: the split spare"),
        ('path,note\nx/a.jpg,"open\nx/b.jpg,shut', "row 2 has a cell that never ends"),
        ("path,is_query\nx/a.jpg,True", "is_query and is_gallery"),
        ("path,is_query,is_gallery\nx/a.jpg,maybe,True", "row 2: is_query is maybe"),
        ("path,split,is_query,is_gallery\nx/a.jpg,train,True,True", "row 2: the split train does not agree"),
        ("path,x_1,x_2,y_1\nx/a.jpg,1,9,1", "x_1, x_2, y_1 and y_2"),
        ("path,x_1,x_2,y_1,y_2\nx/a.jpg,0.1,0.9,0.1,0.9", "row 2: .* in pixels"),
        ("path,x_1,x_2,y_1,y_2\nx/a.jpg,1,9,,9", "row 2: .* 1, empty, 9 and 9"),
        (CLEAN.replace("test", "train").replace("gallery", "train"), "query rows but no gallery rows"),
    ],
)
def test_an_ambiguous_manifest_names_the_cause(read, text, message):
    with pytest.raises(LookalikeError, match=message):
        read(text)


def test_labels_that_look_the_same_are_one_class(read):
    dataset = read("path,label\nx/a.jpg,Caf\u00e9 cat\nx/b.jpg,Cafe\u0301\u00a0 cat\n")
    assert list(dataset.records.class_names) == ["Caf\u00e9 cat"]


def test_the_three_plain_names_win_and_every_other_column_is_named(read):
    dataset = read("file,path,class,label,category,set,\nz,x/a.jpg,1,cat,pets,Base,7\n")
    assert list(dataset.records.class_names) == ["cat"]
    assert "Unused columns: file, class, category, set and number 7 (no name)." in dataset.overview
    assert "drawn" in dataset.overview[1]
    assert not read("path,category\nx/a.jpg,pets\n").records.class_names


def test_open_metric_learnings_table_keeps_its_flags_and_boxes(read):
    dataset = read(
        "label,path,split,is_query,is_gallery,x_1,x_2,y_1,y_2\n0,x/a.jpg,train,,,,,,\n"
        "1,x/b.jpg,validation,True,False,10,60,5,25\n2,x/b.jpg,validation,False,True,20.0,40.0,0.0,70.0\n"
        "1,x/c.jpg,validation,True,True,,,,\n"
    )
    assert (dataset.train.tolist(), dataset.query.tolist(), dataset.gallery.tolist()) == ([0], [1, 3], [2, 3])
    assert [dataset.records.source(image).load().size for image in range(4)] == [(96, 80), (50, 20), (20, 70), (96, 80)]
    assert dataset.records.labels.tolist() == [0, 1, 2, 1]


def test_several_labels_come_as_rows_or_in_one_cell(read):
    cell = "path,label\nx/a.jpg,sea| boat\nx/b.jpg,sea\nx/c.jpg,\n"
    by_rows = read("path,label\nx/a.jpg,sea\nx/b.jpg,sea\nx/c.jpg,\n./x/a.jpg,boat\n")
    assert by_rows.records.labels.tolist() == [[True, True], [False, True], [False, False]]
    assert by_rows.overview[0] == "Read 3 images (1 with several labels, 1 with no label) in 2 classes."
    assert read(cell, label_separator="|").split_digest == by_rows.split_digest
    assert "sea| boat in row 2 is read as one label" in " ".join(read(cell).overview)


def test_an_index_gets_each_file_once_whatever_the_split_says(tmp_path):
    rows = "path,label,split,Shop,x1,y1,x2,y2\na.jpg,hat,spare,north,0,0,9,9\na.jpg,coat,,,0,9,9,30\n"
    (tmp_path / "a.csv").write_text(rows)
    *_, rows = open_source(tmp_path / "a.csv").items()
    assert (rows.names, rows.labels, rows.columns["Shop"].to_pylist()) == (["a.jpg"], [("coat", "hat")], ["north"])


def test_a_file_that_is_no_table_is_not_sent_to_a_spreadsheet(tmp_path):
    with pytest.raises(LookalikeError, match="is one photo"):
        open_source(save(crop("coffee", 0), tmp_path / "a.jpg")).whole()
    (tmp_path / "a.zip").write_bytes(b"PK\3\4\0\0\xff")
    with pytest.raises(LookalikeError, match="not a text file"):
        open_source(tmp_path / "a.zip").whole()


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


@pytest.mark.parametrize(
    ("labels", "classes"), [("1 2 -1 NaN", ["1", "2"]), ("cat dog -1 None", ["None", "cat", "dog"])]
)
def test_what_exported_tables_write_for_no_label(tmp_path, labels, classes):
    rows = [f"{number}.jpg,{label},a" for number, label in enumerate(labels.split())]
    (tmp_path / "photos.csv").write_text("\n".join(["path,label,sequence", *rows]))
    listed = on_disk(open_source(tmp_path / "photos.csv"))
    assert listed.records().class_names == classes
    assert len(listed.notes.remarks) == 3 and "sequence" in listed.notes.remarks[-1]
