import shlex
import shutil
import subprocess

import numpy as np
import pytest
from support import QUICK, ROOT, TINY, read_csv

from lookalike.errors import LookalikeError
from lookalike.experiment.folder import find_runs
from lookalike.experiment.reports.across import across_data
from lookalike.experiment.reports.answer import answer
from lookalike.experiment.reports.comparison import compare
from lookalike.experiment.reports.latex import latex_tables
from lookalike.experiment.reports.names import read_names
from lookalike.experiment.reports.run_report import RunReport
from lookalike.experiment.reports.side_by_side import side_by_side
from lookalike.experiment.reports.summary import RunSummary
from lookalike.experiment.reports.sweep_report import write_sweep_report


def run(name, test, val, definition="step", **config):
    about = {
        "data": "set",
        "data_notes": [],
        "split_digest": "s",
        "validation_digest": "v",
        "ap_definition": definition,
        "weights": "w",
    }
    figures = {"map": test, "val_map": val, "bytes_per_image": 8, "partial": False, "marks": [], "provenance": about}
    return RunSummary(name, "finished", config, None, figures, [test] * 5)


def test_the_best_run_is_chosen_by_validation_alone():
    (comparison,) = compare([run("a", test=0.9, val=0.5, x=1), run("b", test=0.1, val=0.6, x=2)])
    assert comparison.best.name() == "x=2"


@pytest.mark.parametrize(("validated", "warned"), [({}, True), ({"val_map_unseen": 0.5}, False)])
def test_a_choice_that_is_blind_to_unseen_classes_says_so(tmp_path, validated, warned):
    open_set = run("a", 0.5, 0.5)
    open_set.metrics.update(map_seen=0.6, map_unseen=0.4, **validated)
    write_sweep_report(tmp_path, [open_set])
    assert ("Validation has no unseen classes" in (tmp_path / "report.md").read_text()) == warned


def test_other_definitions_of_ap_are_never_compared():
    assert len(compare([run("a", 0.5, 0.5), run("b", 0.5, 0.5, definition="trapezoid")])) == 2


def test_users_text_stays_text_in_every_form(tmp_path, capsys):
    nasty = "<script>[bold]|$x^$"
    failed = RunSummary("=1+1", "failed", {}, "@oops")
    write_sweep_report(tmp_path, [run("a", 0.5, 0.5, x=nasty), run("b", 0.4, 0.4, x=2), failed])
    assert nasty in capsys.readouterr().out
    assert "<script>" not in (tmp_path / "report.html").read_text()
    assert r"\<script\>\[bold\]\|" in (tmp_path / "report.md").read_text()
    assert (
        r"\textless{}script\textgreater{}{[}bold]\textbar{}\$x\textasciicircum{}\$"
        in (tmp_path / "report.tex").read_text()
    )
    rows = read_csv(tmp_path / "report.csv")
    assert (rows[2]["run"], rows[2]["cause"], float(rows[1]["difference"])) == ("'=1+1", "'@oops", pytest.approx(-0.1))


def hashing(method, bits, test, val, seed=0):
    config = {"choices.model": method, "model.num_bits": bits, "seed": seed}
    made = run(f"{method} {bits}-{seed}", test, val, **config)
    curve = {"recall": [0.5, 1], "precision": [test, test / 2]}
    made.metrics.update(num_bits=bits, bytes_per_image=bits // 8, precision_at_1=val, precision_recall=curve)
    return made


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    figures = [("my_loss", 32, 0.7, 0.9), ("my_loss", 16, 0.5, 0.4), ("csq", 16, 0.4, 0.5), ("csq", 32, 0.8, 0.6)]
    runs = [hashing(m, bits, test + seed / 50, val, seed) for m, bits, test, val in figures for seed in (0, 1)]
    write_sweep_report(folder, runs)
    return folder


def test_the_latex_table_has_methods_by_lengths_and_the_best_in_bold(paper):
    lines = (paper / "report.tex").read_text().splitlines()
    assert lines[lines.index(r"\toprule") + 1 : lines.index(r"\bottomrule")] == [
        r"Method & 16 bits & 32 bits \\",
        r"\midrule",
        r"my\_loss & \textbf{0.510} $\pm$ 0.014 & 0.710 $\pm$ 0.014 \\",
        r"csq & 0.410 $\pm$ 0.014 & \textbf{0.810} $\pm$ 0.014 \\",
    ]


def test_the_csv_has_methods_whole_lengths_and_differences_at_equal_length(paper):
    rows = read_csv(paper / "report.csv")
    assert [(row["method"], row["bits"], row["bytes"]) for row in rows[1:3]] == [
        ("my_loss", "16", "2"),
        ("csq", "16", "2"),
    ]
    assert [float(row["difference"] or 0) for row in rows] == pytest.approx([0, -0.2, -0.3, 0.1])
    assert [float(row["difference_at_equal_length"] or 0) for row in rows] == pytest.approx([0, 0.1, 0, 0.1])


def test_the_page_leads_with_the_best_row_and_its_command(paper):
    lead, table = (paper / "report.html").read_text().replace("&#39;", "'").split("<table>")
    assert "Best by validation: model=my_loss model.num_bits=32" in lead
    assert "<b>0.700</b>mAP" in lead  # seed 0's own, where the mean is 0.710
    assert "it trails model=csq model.num_bits=32 by 0.100 (0.039 to 0.161), which is more than noise" in lead
    assert f"photos.index --checkpoint {shlex.quote(str(paper / 'my_loss 32-0/model.ckpt'))}" in lead
    assert '<tr class="best"><td class="words">model=my_loss model.num_bits=32 ★' in table
    assert table.count("image/svg+xml") == len(list(paper.glob("plots/*.pdf"))) == 2


def test_the_answer_says_when_a_lead_is_noise_or_another_row_is_higher_on_every_test_figure(tmp_path):
    def remarks(*runs):
        return " ".join(answer(compare(runs)[0], tmp_path).remarks)

    close = [
        run("", test, val, x=val, seed=seed) for val in (0.5, 0.6) for seed, test in enumerate([0.4, 0.5 + val / 50])
    ]
    assert "which is within noise" in remarks(*close)
    said = remarks(run("a", 0.9, 0.5, x=1), run("b", 0.1, 0.6, x=2))
    assert "one seed cannot tell from noise" in said
    assert "x=1 is higher on every test figure" in said


def test_a_sweep_of_seeds_alone_is_named_by_its_method():
    (comparison,) = compare([hashing("csq", 16, 0.5, 0.5, seed) for seed in (0, 1, 1)])
    assert [(variant.title, len(variant.runs)) for variant in comparison.variants] == [("csq", 2)]


def test_a_reference_and_names(tmp_path):
    figures = [("mine", 16, 0.5), ("mine", 32, 0.9), ("csq", 16, 0.4), ("csq", 32, 0.6)]
    runs = [hashing(method, bits, figure, figure) for method, bits, figure in figures]
    write_sweep_report(tmp_path, runs, reference="csq", names={"mine": "Ours", "model=csq": "CSQ"})
    rows = read_csv(tmp_path / "report.csv")
    assert [row["run"] for row in rows[1:3]] == ["Ours model.num_bits=32", "CSQ model.num_bits=16"]
    assert [float(row["difference"] or 0) for row in rows] == pytest.approx([-0.1, 0.3, -0.2, 0])
    assert [float(row["difference_at_equal_length"] or 0) for row in rows] == pytest.approx([0.1, 0.3, 0, 0])
    assert r"Ours & \textbf{0.500} & \textbf{0.900}" in (tmp_path / "report.tex").read_text()
    with pytest.raises(LookalikeError, match="No row is called dsh"):
        write_sweep_report(tmp_path, runs, reference="dsh")
    with pytest.raises(LookalikeError, match="calls two rows Same"):
        write_sweep_report(tmp_path, runs, names={"csq 16-0": "Same", "csq 32-0": "Same"})


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("a.csv", "run,name\ncsq,No 1\n"),
        ("a.txt", "My names\n\nName;Run\nNo 1;csq\n;\n"),
        ("a.YML", "csq: No 1"),
        ("a.json", '{"csq": "No 1"}'),
    ],
)
def test_names_are_read_from_a_table_or_a_mapping(tmp_path, file, text):
    (tmp_path / file).write_text(text, "utf-8-sig")
    assert read_names(tmp_path / file) == {"csq": "No 1"}


def test_a_method_has_one_row_across_data_sets_whatever_their_experiments():
    runs = []
    for number, place in enumerate(["shop", "zoo"]):
        for bits in (16, 32):
            runs.append(hashing("csq", bits, 0.5, 0.5))
            runs[-1].config.update(
                {"choices.experiment": place, "data.path": f"{place}/set", "trainer.max_epochs": number + 2}
            )
            runs[-1].metrics["provenance"]["split_digest"] = place
    across = across_data(runs)
    assert across.columns == ["shop/set", "zoo/set"]
    assert {name: len(row) for name, row in across.rows.items()} == {
        "csq model.num_bits=16": 2,
        "csq model.num_bits=32": 2,
    }


def test_nothing_is_plotted_at_a_single_length_or_a_single_epoch(tmp_path):
    runs = [hashing("csq", 16, 0.5, 0.5), hashing("itq", 16, 0.4, 0.4)]
    write_sweep_report(tmp_path, runs)
    assert "against" not in (tmp_path / "report.html").read_text()
    metrics = {"marks": [], "notes": [], "skipped": {}, "provenance": {}, "untrained_val_map": 0.5, "best_epoch": 0}
    for count in (1, 2):
        RunReport("", metrics, [{"epoch": n, "val/map": 0.4} for n in range(count)]).write(tmp_path / "run.html")
        page = (tmp_path / "run.html").read_text()
        assert ("image/svg+xml" in page, "0 (untrained)" in page) == (count == 2, True)


def test_the_page_of_a_real_sweep_has_curves_hits_side_by_side_and_intervals_for_unseen_classes(
    lookalike, eight_classes, tmp_path
):
    rows = [
        f"{photo},{photo.parent.name},{'train' if int(photo.stem) < 5 and 'grey' not in photo.parent.name else 'test'}"
        for photo in sorted(eight_classes.glob("*/*.jpg"))
    ]
    (tmp_path / "open.csv").write_text("\n".join(["path,label,split", *rows]))
    data = "data=manifest", "data.path=open.csv", "data.val_fraction=0.4"
    lookalike("train", "-m", "model=csq", "model.num_bits=8,64", *TINY, *QUICK, *data, "output_dir=sweep")

    unseen = {
        bits: np.array(
            [float(row["ap"]) for row in read_csv(f"sweep/num_bits-{bits}/queries.csv") if row["seen"] == "0"]
        )
        for bits in (8, 64)
    }
    assert len(unseen[8]) == 32
    (other,) = (row for row in read_csv("sweep/report.csv") if row["difference_unseen"])
    bits = int(other["bits"])
    assert float(other["difference_unseen"]) == pytest.approx((unseen[bits] - unseen[72 - bits]).mean(), abs=1e-4)

    runs = find_runs(tmp_path / "sweep")
    (comparison,) = compare(runs)
    rows, queries = side_by_side(comparison, tmp_path / "sweep")
    for one, twin in queries:
        assert (one.query.name, [one.heading, twin.heading]) == (twin.query.name, rows)
        assert all(tile.picture for tile in (one.query, *one.hits))
    page = (tmp_path / "sweep/report.html").read_text()
    assert all(text in page for text in ("Training", "on unseen classes", queries[0][0].query.label))
    page = (tmp_path / "sweep/num_bits-8/report.html").read_text()
    assert all(
        text in page for text in (", unseen", "<title>num_bits-8: ", 'href="./../report.html"', "Precision at N")
    )
    assert len(read_csv("sweep/num_bits-8/classes.csv")) == 8


def test_an_untrained_row_has_no_learning_rate_and_counts_each_seed_once():
    runs = []
    for model, epochs in [("spoc", 0), ("spoc", 5), ("csq", 0), ("csq", 5)]:
        for rate in (0.1, 0.2):
            config = {"choices.model": model, "trainer.max_epochs": epochs, "model.learning_rate": rate, "seed": 0}
            runs.append(run("", 0.5, 0.5, **config, **({} if model == "spoc" else {"model.trainable_stages": 0})))
            runs[-1].metrics["epochs_trained"] = 0 if model == "spoc" else epochs
    assert [(variant.title, len(variant.runs)) for variant in compare(runs)[0].variants] == [
        ("model=spoc", 1),
        ("model=csq trainer.max_epochs=0", 1),
        ("model=csq trainer.max_epochs=5 model.learning_rate=0.1", 1),
        ("model=csq trainer.max_epochs=5 model.learning_rate=0.2", 1),
    ]


def test_a_row_says_when_training_was_thrown_away():
    runs = [run("", 0.5, 0.5, seed=seed) for seed in range(3)]
    for epoch, each in enumerate(runs):
        each.metrics.update(best_epoch=epoch, epochs_trained=epoch)
    (variant,) = compare(runs)[0].variants
    assert variant.caveats == ["Training did not help, and the untrained model was kept for 1 of 3 seeds"]


def test_runs_of_the_first_release_report_beside_new_ones(tmp_path):
    shutil.unpack_archive(ROOT / "tests/formats/runs-1.zip", tmp_path)
    runs = find_runs(tmp_path)
    old = next(each for each in runs if each.name == "finished/csq")
    new = hashing("csq", 64, 0.5, 0.5)
    new.config.update(old.config | {"model.a_new_key": 1, "model._target_": "moved.CSQ"})
    new.metrics.update(provenance=old.metrics["provenance"], data_overview=[])
    new.average_precisions[:] = old.average_precisions
    write_sweep_report(tmp_path, [*runs, new])
    rows = read_csv(tmp_path / "report.csv")
    assert len(rows) == len(runs) + 1
    names = [row["run"] for row in rows if (row["method"], row["state"]) == ("csq", "finished")]
    assert names == ["model=csq release=first", "model=csq release=0.1.0"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_latex_compiles_whatever_the_names(tmp_path):
    names = ["[a]", "*b", r"\input{x} & 100% #1 $x^2_é~ <|>", "line\n\nbreak \udcff"]
    (tmp_path / "report.tex").write_text(latex_tables(compare([hashing(name, 16, 0.5, 0.5) for name in names])))
    document = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{report}\end{document}"
    subprocess.run(
        ["pdflatex", "-halt-on-error", "-jobname=paper", document], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL
    )
    assert (tmp_path / "paper.pdf").stat().st_size
