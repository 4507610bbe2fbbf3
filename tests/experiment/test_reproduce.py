import re
from pathlib import Path

import pytest
from support import CLASSES, QUICK, crop, metrics, read_csv, save

from lookalike.experiment.launch import composed
from lookalike.experiment.reports.comparison import Variant
from lookalike.experiment.reports.summary import RunSummary
from lookalike.experiment.reproduce.claims import Outcome, judge, overall
from lookalike.experiment.reproduce.paper import Claim, Paper

SMALL = "backbone=resnet18", "backbone.name=test_resnet", "backbone.weights=random", "backbone.image_size=64", *QUICK


@pytest.fixture
def data(tmp_path):
    """A part of Holidays, and other photos under the name of those that the SPoC paper fits on."""
    for group, name in enumerate(CLASSES * 2):
        for number in range(3):
            save(crop(name, 10 * group + number), tmp_path / f"data/holidays/jpg/1{group:03}{number:02}.jpg")
            save(crop(name, 200 + 10 * group + number), tmp_path / f"data/flickr/{group}{number}.jpg")
    return tmp_path / "data"


def variant(*seeds, **figures):
    about = {"provenance": {"uses_seed": True}, **figures}
    return Variant({}, [RunSummary("", "finished", {}, None, about, precisions) for precisions in seeds])


def test_a_verdict_follows_from_the_runs():
    rows = {"high": variant([0.9, 0.8, 0.7], [0.9, 0.8, 0.72]), "low": variant([0.5, 0.4, 0.3], [0.5, 0.41, 0.3])}
    rows |= {"mixed": variant([0.2, 0.9, 0.2]), "fast": variant([1], search_ms=1), "slow": variant([1], search_ms=2)}

    def verdict(**claim):
        return judge(Claim("", **claim), rows).verdict

    assert verdict(more=["high"], less=["low"]) == "holds"
    assert verdict(more=["low"], less=["high"]) == "does not hold"
    assert verdict(more=["low"], less=["high"], margin=0.6) == "holds"
    assert verdict(more=["mixed"], less=["low"]) == "within noise"
    assert verdict(figure="search_ms", row="fast", below="slow") == "holds"
    assert verdict(figure="search_ms", row="slow", below=1.0) == "does not hold"
    assert judge(Claim("", more=["high"], less=["absent"]), rows) is None
    assert overall([Outcome("holds", ""), Outcome("within noise", "")]) == "holds"
    assert overall([Outcome("holds", ""), Outcome("does not hold", "", lacks_seeds=True)]) == "does not hold†"
    assert overall([]) == "not run"


@pytest.mark.parametrize("name", ["spoc", "hdsh"])
def test_a_papers_file_names_only_rows_and_benchmarks_that_it_has(name):
    paper = Paper.read(name)
    for experiment in paper.experiments:
        assert set(experiment.rows) <= paper.rows.keys()
        assert set(experiment.benchmarks) <= paper.benchmarks.keys()
        for claim in experiment.claims:
            assert {*claim.more, *claim.less, claim.row} - {""} <= set(experiment.rows)
            assert set(claim.benchmarks or ()) <= set(experiment.benchmarks)
    for benchmark in paper.benchmarks.values():
        config = composed("train", [*benchmark.keys, "data.path=x", "data.fit_path=y"])
        assert config["backbone"]["name"] == {"spoc": "vgg19", "hdsh": "alexnet"}[name]
        assert config["choices"]["data"] == benchmark.data


def test_a_model_that_names_its_features_keeps_them():
    config = composed("train", ["experiment=spoc_holidays", "model=sift_vlad", "data.path=x", "data.fit_path=y"])
    assert "SiftBackbone" in config["backbone"]["_target_"]


@pytest.mark.usefixtures("cold_cache")
def test_the_report_on_spoc_and_going_on_after_an_interruption(lookalike, data):
    command = "reproduce", "spoc", data, "out", *SMALL, "backbone.before_relu=false", "backbone.image_size=96"
    said = lookalike(*command)
    assert re.search(r"Left out Oxford5k: .*lookalike download oxford5k", said.err)
    figures = {row["method"]: float(row["mean"]) for row in read_csv("out/report.csv")}
    assert figures["sum"] == metrics("out/holidays/sum/seed-0")["map"]
    assert [metrics(f"out/holidays/{row}/seed-0")["images_encoded"] for row in ("max", "sum", "spoc")] == [0, 0, 0]
    verdicts = {row["claim"]: row["verdict"] for row in read_csv("out/claims.csv") if row["benchmark"] == "all"}
    assert verdicts["The centre prior helps on buildings"] == "not run"
    assert verdicts["Sum pooling beats max pooling"] in ("holds", "does not hold", "within noise")
    assert all("Holidays (part)" in Path(f"out/report.{kind}").read_text() for kind in ("html", "md", "tex"))
    assert {file.suffix for file in Path("out/plots").iterdir()} == {".svg", ".pdf"}

    Path("out/holidays/max/seed-0/metrics.json").unlink()
    Path("out/holidays/max/seed-0/status.json").write_text('{"state": "stopped"}')
    assert lookalike(*command).err.count("finished already") == len(list(Path("out/holidays").iterdir())) - 1
    assert {row["method"]: float(row["mean"]) for row in read_csv("out/report.csv")} == figures


def test_hdsh_is_scored_with_and_without_its_class_filter(lookalike, data):
    lookalike("reproduce", "hdsh", data, "out", *SMALL, "model.trainable_stages=1", "model.max_classes=1")
    filtered, whole = (metrics(f"out/holidays/{row}/seed-0") for row in ("hdsh", "code_alone"))
    assert whole["candidate_share"] == 1 > filtered["candidate_share"]
    assert min(whole["search_ms"], filtered["search_ms"]) > 0
    assert "failed" not in Path("out/report.md").read_text()


@pytest.mark.parametrize(
    ("key", "message"),
    [("model=csq", "set model themselves"), ("backbone=vgg16,vgg19", "Only seed"), ("seed=a", "whole numbers")],
)
def test_keys_that_cannot_work_are_refused(lookalike, data, key, message):
    assert message in lookalike.refuses("reproduce", "spoc", data, "out", key)
