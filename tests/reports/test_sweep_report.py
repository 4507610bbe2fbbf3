import numpy as np
import pytest
from scipy.stats import bootstrap
from support import read_csv

from lookalike.reports.sweep import RunSummary, compare, paired_difference
from lookalike.reports.sweep_report import write_sweep_report


def run(name, test, val, definition="step", **config):
    about = {
        "data": "set",
        "data_notes": [],
        "split_digest": "s",
        "validation_digest": "v",
        "ap_definition": definition,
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


def test_the_paired_interval_agrees_with_scipy():
    random = np.random.default_rng(0)
    these = random.uniform(size=300)
    those = these - random.normal(0.02, 0.05, 300)
    expected = bootstrap([these, those], lambda a, b, axis: (a - b).mean(axis), paired=True, method="percentile", rng=0)
    assert paired_difference(these, those) == pytest.approx(
        [(these - those).mean(), *expected.confidence_interval], abs=6e-4
    )


def test_users_text_stays_text_in_every_form(tmp_path, capsys):
    nasty = "<script>[bold]|$x^$"
    failed = RunSummary("=1+1", "failed", {}, "@oops")
    write_sweep_report(tmp_path, [run("a", 0.5, 0.5, x=nasty), run("b", 0.4, 0.4, x=2), failed])
    assert nasty in capsys.readouterr().out
    assert "<script>" not in (tmp_path / "report.html").read_text()
    assert r"\<script\>\[bold\]\|" in (tmp_path / "report.md").read_text()
    rows = read_csv(tmp_path / "report.csv")
    assert (rows[2]["run"], rows[2]["cause"], float(rows[1]["difference"])) == ("'=1+1", "'@oops", pytest.approx(-0.1))
