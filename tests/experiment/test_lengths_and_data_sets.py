"""One run with several rows: `model.nested` and `also_test`."""

from pathlib import Path

import numpy as np
import pytest
from support import QUICK, TINY, folder_data, metrics, read_csv

import lookalike as library


@pytest.mark.parametrize(
    ("model", "key"), [("hdsh", "num_bits"), ("orthohash", "num_bits"), ("proxy_anchor", "dim"), ("bihalf", "num_bits")]
)
def test_each_length_is_a_row_and_a_checkpoint(lookalike, photos, model, key):
    lookalike.train("run", f"model={model}", "model.nested=[16,4,8]", *folder_data(photos))
    assert sorted(row["run"] for row in read_csv("run/report.csv")) == [f"model.{key}={n}" for n in (16, 4, 8)]
    data = *folder_data(photos), "trainer.precision=32"
    lookalike("eval", "checkpoint=run/model.ckpt", f"model.{key}=8", *data, "output_dir=cut")
    lookalike("eval", f"checkpoint=run/{key}-8/model.ckpt", *data, "output_dir=own")
    assert metrics("cut")["map"] == metrics("own")["map"] == metrics(f"run/{key}-8")["map"] != metrics("run")["map"]

    whole, short = (
        library.load(f"{run}/model.ckpt").encode([photos / "coffee/00.jpg"]) for run in ("run", f"run/{key}-8")
    )
    if model != "hdsh":  # whose bits are set against the mean of its own units
        beginning = whole[:, :8] / np.linalg.norm(whole[:, :8]) if key == "dim" else whole[:, : short.shape[1]]
        np.testing.assert_allclose(short, beginning, atol=0.02)
    assert "only the lengths [4, 8, 16]" in lookalike.refuses(
        "eval", "checkpoint=run/model.ckpt", f"model.{key}=5", *data
    )


def test_a_shorter_length_is_indexed(lookalike, photos):
    lookalike.train("run", "model.nested=[8,64]", *folder_data(photos))
    lookalike("index", photos, "index", "--checkpoint", "run/num_bits-8/model.ckpt")
    assert lookalike("info", "index", "--json").json_lines()[0]["bytes_per_image"] == 1 + 8
    assert len(library.PhotoIndex("index").search(photos / "coffee/00.jpg", 3)) == 3


def test_further_test_sets_make_one_table_of_methods_by_data(lookalike, photos, other_photos, own_photos):
    more = f"also_test=[{other_photos},{{data:folder,path:'{own_photos}',split_seed:1}}]"
    said = lookalike("train", "-m", "model=csq,itq", *TINY, *QUICK, *folder_data(photos), more, "output_dir=sweep").out
    lookalike(
        "eval", "checkpoint=sweep/model-csq/model.ckpt", *folder_data(other_photos), *QUICK[1:], "output_dir=alone"
    )
    figure = metrics(f"sweep/model-csq/test-1-{other_photos.name}")["map"]
    assert figure == metrics("alone")["map"]
    assert (
        "leaves out" in metrics("sweep/model-csq/test-2-my-photos-2024-")["notes"][0]
    )  # copies of its training photos

    table = Path("sweep/report.md").read_text().split("##")[1].splitlines()
    assert table[2] == f"| run | {photos.name} | {other_photos.name} | my photos (2024) |"
    assert table[4].startswith(f"| csq | {metrics('sweep/model-csq')['map']:.3f} | {figure:.3f} |")
    assert (
        f"\\caption{{mAP on {photos.name}, {other_photos.name}, my photos (2024)."
        in Path("sweep/report.tex").read_text()
    )
    assert all(Path(line.split()[-1]).is_file() for line in said.splitlines() if "--checkpoint" in line)


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("also_test=[nowhere]", "does not exist"),
        ("also_test=nowhere", "takes a list"),
        ("also_test=[{data:holiday}]", "holidays"),
        ("model.teacher=nowhere.ckpt", "No such file"),
        ("model.teacher=dino", "is no checkpoint, and no backbone"),
        ("model.nested=16", "give a list"),
        ("model.nested=[8,x]", "model.nested"),
    ],
)
def test_a_slip_is_refused_before_training(lookalike, photos, key, cause):
    assert cause in lookalike.refuses("train", *TINY, *folder_data(photos), key)
