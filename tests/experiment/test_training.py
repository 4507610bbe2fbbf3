import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from pytorch_lightning.callbacks import Callback, ModelCheckpoint
from support import (
    CLASSES,
    QUICK,
    TINY,
    crop,
    folder_data,
    metrics,
    naive_ap,
    plain_trainer,
    read_csv,
    save,
    state,
    tiny_backbone,
    write_photos,
)

from lookalike import CSQ, Folder
from lookalike.checkpoint.file import read_checkpoint
from lookalike.experiment.callbacks import History
from lookalike.search import RULES


def weights(run, file="model.ckpt"):
    return read_checkpoint(Path(run, file)).encoder.state_dict()


def open_set(photos, extra_column=""):
    splits = ["train"] * 6 + ["query"] * 2 + ["gallery"] * 4
    rows = [
        f"{name}/{number:02}.jpg,{name},{split},{'warm' if name < 'co' else name}"
        for name in CLASSES
        for number, split in enumerate(splits)
        if (name, split) != ("rocket", "train")
    ]
    (photos / "photos.csv").write_text("\n".join([f"path,label,split,{extra_column or 'comment'}", *rows]))
    return "data=manifest", f"data.path={photos / 'photos.csv'}"


def test_a_run_folder_holds_what_is_promised_and_its_ranking_gives_its_figures(lookalike, own_photos):
    result = lookalike.train("run", *open_set(own_photos), "save_rankings=all")
    files = {"model.ckpt", "metrics.json", "report.html", "config.yaml", "rankings.csv", "csv"}
    assert files <= {file.name for file in Path("run").iterdir()}
    assert {"ap_definition", "split_digest", "seed", "weights", "preprocessing", "versions"} <= result[
        "provenance"
    ].keys()
    assert any(row["val/map"] for row in read_csv("run/csv/version_0/metrics.csv"))

    rankings = {}
    for row in read_csv("run/rankings.csv"):
        rankings.setdefault(row["query"], []).append(row["path"])
        assert int(row["rank"]) == len(rankings[row["query"]])
    by_query = {
        query: naive_ap(hits, {hit for hit in hits if hit[:-7] == query[:-7]}) for query, hits in rankings.items()
    }
    assert result["map_unseen"] == pytest.approx(np.mean([ap for query, ap in by_query.items() if "rocket" in query]))
    assert result["map_seen"] == pytest.approx(np.mean([ap for query, ap in by_query.items() if "rocket" not in query]))


def test_the_same_seed_gives_the_same_weights_and_a_second_run_encodes_nothing(lookalike, photos, cold_cache):
    runs = {"a": 0, "b": 0, "c": 1}
    encoded = [
        lookalike.train(run, *folder_data(photos), f"seed={seed}")["images_encoded"] for run, seed in runs.items()
    ]
    torch.testing.assert_close(weights("a"), weights("b"), rtol=0, atol=0)
    assert not torch.equal(weights("a")["head.hasher.weight"], weights("c")["head.hasher.weight"])
    assert encoded == [48, 0, 48]  # the third has other random weights in its backbone
    assert lookalike.train("d", *folder_data(photos), "model=spoc")["images_encoded"] == 0


def test_the_cache_follows_content_size_and_precision(lookalike, own_photos, cold_cache):
    def encoded(run, *overrides):
        return lookalike.train(run, "model=sum", *folder_data(own_photos), *overrides)["images_encoded"]

    assert encoded("a") == 48
    (own_photos / "coffee/00.jpg").rename(own_photos / "coffee/renamed.jpg")
    save(crop("coffee", 77), own_photos / "coffee/01.jpg")
    assert encoded("b") == 1
    assert encoded("c", "backbone.image_size=48") == encoded("d", "model.stage=-2") == 48
    assert encoded("e", "trainer.precision=bf16-mixed") == 48


def test_a_full_cache_stays_near_its_limit_and_changes_no_result(lookalike, photos, cold_cache, monkeypatch):
    roomy = lookalike.train("a", *folder_data(photos))
    lookalike("info", "--clear-cache")
    monkeypatch.setenv("LOOKALIKE_CACHE_GB", "0.00005")
    assert lookalike.train("b", *folder_data(photos))["map"] == pytest.approx(roomy["map"], abs=1e-6)
    assert lookalike("info", "--json").json_lines()[0]["entries"] < 48


@pytest.mark.parametrize(("stages", "first_changes"), [("1", False), ("all", True)])
def test_fine_tuning_changes_only_the_stages_that_learn(lookalike, photos, stages, first_changes):
    lookalike.train("frozen", *folder_data(photos))
    tuned = lookalike.train(
        "tuned", *folder_data(photos), f"model.trainable_stages={stages}", "trainer.limit_train_batches=2"
    )
    before, after = weights("frozen"), weights("tuned")
    changed = {
        name.split(".")[3] for name in before if "network" in name and not torch.equal(before[name], after[name])
    }
    assert changed >= {"layer4", "conv1"} if first_changes else changed == {"layer4"}
    lookalike("eval", "checkpoint=tuned/model.ckpt", *folder_data(photos), "trainer.precision=32", "output_dir=again")
    assert metrics("again")["map"] == tuned["map"]


def test_validation_picks_the_checkpoint(lookalike, photos):
    unstable = "model=csq", "model.learning_rate=1", "trainer.max_epochs=8", "data.val_fraction=0.4"
    result = lookalike.train("run", *folder_data(photos), *unstable)
    curve = [float(row["val/map"]) for row in read_csv("run/csv/version_0/metrics.csv") if row["val/map"]][1:9]
    assert result["val_map"] == pytest.approx(max(curve)) == curve[result["best_epoch"] - 1]
    assert len(set(curve)) > 1


def test_the_best_epoch_outlives_a_move_to_another_folder_where_model_checkpoint_forgets_it(lookalike, photos):
    class Falling(Callback):
        def on_validation_epoch_end(self, trainer, model):
            model.log("falling", -float(trainer.current_epoch))

    def best_of(folder, epochs, **resuming):
        best = ModelCheckpoint(folder, monitor="falling", mode="max")
        plain_trainer(Falling(), best, max_epochs=epochs).fit(CSQ(tiny_backbone()), Folder(photos), **resuming)
        return best.best_model_path

    assert "epoch=1" in best_of("second", 2, ckpt_path=best_of("first", 1))
    settings = *folder_data(photos), "model=csq", "scheduler=none", "data.val_fraction=0.4"
    first = lookalike.train("a", *settings, "trainer.max_epochs=1")
    content = torch.load("a/last.ckpt")
    content["callbacks"]["KeepBest"]["figures"]["val/map"] = 2.0  # which no later epoch can reach
    torch.save(content, "a/last.ckpt")
    moved = lookalike.train("b", *settings, "resume=a/last.ckpt")
    assert (moved["best_epoch"], moved["map"]) == (1, first["map"])


def test_eval_takes_every_rule_and_a_threshold_without_retraining(lookalike, own_photos):
    data = open_set(own_photos)
    trained = lookalike.train("run", *data, "model.scoring=product")
    evaluate = "eval", "checkpoint=run/model.ckpt", *data, "trainer.precision=32"
    lookalike(*evaluate, "-m", f"model.scoring={','.join(RULES)}", "output_dir=rules")
    lookalike(*evaluate, "model.threshold=1", "output_dir=strict")
    by_rule = {rule: metrics(f"rules/scoring-{rule}")["map"] for rule in RULES}
    assert by_rule["product"] == trained["map"]
    assert len(set(by_rule.values())) > 2
    assert metrics("strict")["candidates_per_query"] < trained["candidates_per_query"]


def test_a_manifests_parents_let_related_classes_count(lookalike, own_photos):
    flat = lookalike.train("flat", *open_set(own_photos), "model.threshold=0.05")
    related = lookalike.train(
        "related", *open_set(own_photos, "parent"), "model.threshold=0.05", "model.hierarchy_weight=0.5"
    )
    assert read_checkpoint(Path("related/model.ckpt")).encoder.head.rule.class_similarity[0].tolist() == [1, 0.25, 0]
    assert related["candidates_per_query"] > flat["candidates_per_query"]


def test_broken_files_are_skipped_and_listed_and_nothing_shifts(lookalike, photos, own_photos):
    (own_photos / "coffee/empty.jpg").touch()
    (own_photos / "a class of its own").mkdir()
    (own_photos / "a class of its own/cut.jpg").write_bytes((photos / "coffee/00.jpg").read_bytes()[:900])
    clean, messy = lookalike.train("a", *folder_data(photos)), lookalike.train("b", *folder_data(own_photos))
    assert sorted(messy["skipped"]) == ["a class of its own/cut.jpg", "coffee/empty.jpg"]
    assert messy["map"] == clean["map"]


def test_classes_of_one_image_train(lookalike, tmp_path):
    result = lookalike.train("run", *folder_data(write_photos(tmp_path / "photos", 1)))
    assert read_checkpoint(Path("run/model.ckpt")).encoder.head.class_names == list(CLASSES)
    assert "map" not in result


def test_unlabelled_photos_fit_spoc_but_not_hdsh(lookalike, photos):
    data = folder_data(photos / "coffee")
    assert "model=spoc" in lookalike.refuses("train", *TINY, *data, "output_dir=run")
    assert "not whitened" in lookalike("train", *TINY, *data, "model=spoc", "output_dir=run").err


@pytest.mark.parametrize("options", [(), ("model.trainable_stages=1", "trainer.limit_train_batches=2")])
def test_a_stopped_run_resumes_to_the_weights_of_an_unbroken_one(lookalike, photos, monkeypatch, options):
    command = "train", *TINY, *QUICK, *folder_data(photos), *options, "trainer.max_epochs=3"
    lookalike(*command, "output_dir=whole")

    def press_ctrl_c(self, trainer, *_):
        if trainer.current_epoch == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(History, "on_train_batch_end", press_ctrl_c)
        assert lookalike.attempt(*command, "output_dir=broken").status == 130
    assert state("broken") == "stopped"
    shutil.copytree("broken", "copy")
    for run, resume in {"broken": "true", "elsewhere": "copy/last.ckpt"}.items():
        shown = lookalike(*command, f"resume={resume}", f"output_dir={run}").err
        assert "epoch 3/3" in shown
        assert "epoch 2/3" not in shown
        torch.testing.assert_close(weights(run, "last.ckpt"), weights("whole", "last.ckpt"))
        torch.testing.assert_close(weights(run), weights("whole"))


def test_a_finished_run_is_never_written_over(lookalike, own_photos):
    command = "train", *TINY, *QUICK, *folder_data(own_photos), "output_dir=run"
    lookalike(*command)
    before = {file: file.read_bytes() for file in Path("run").glob("*.*")}
    assert "finished already" in lookalike(*command).err
    assert "model.num_bits=64, not 32" in lookalike.refuses(*command, "model.num_bits=32")
    assert "resume=true" in lookalike.refuses(*command, "trainer.max_epochs=3")
    assert "does not exist" in lookalike.refuses(*command, "data.path=nowhere")
    assert before == {file: file.read_bytes() for file in Path("run").glob("*.*")}
    assert "epoch 3/3" in lookalike(*command, "trainer.max_epochs=3", "resume=true").err
    (own_photos / "coffee/00.jpg").unlink()
    assert "have changed" in lookalike.refuses(*command, "trainer.max_epochs=3")


def test_users_text_stays_text(lookalike, tmp_path):
    for name, label in zip(CLASSES, ["<script>alert(1)", "[bold]", "=1+1", "\x1b[31m$x^$"], strict=True):
        write_photos(tmp_path / "photos", 6, [name]).joinpath(name).rename(tmp_path / "photos" / label)
    lookalike.train("run", *folder_data("photos"), "save_rankings=all")
    lookalike("index", "photos", "index", "--checkpoint", "run/model.ckpt")
    shown = lookalike("search", "index", "photos/=1+1/00.jpg", "-k", 99, "--html", "hits.html").out
    assert "[bold]/00.jpg" in shown
    assert "\x1b" not in shown
    for page in ("run/report.html", "hits.html"):
        assert "<script>" not in Path(page).read_text()
        assert "&lt;script&gt;" in Path(page).read_text()
    assert {row["path"][:6] for row in read_csv("run/rankings.csv") if "1+1" in row["path"]} == {"./=1+1"}
