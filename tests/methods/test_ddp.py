import json
from pathlib import Path

import pytest
from methods.on_two_processes import results
from support import ROOT, finish, start


@pytest.mark.usefixtures("lookalike")
def test_plain_ddp_gives_the_gradients_and_the_figures_of_one_process(photos, tmp_path):
    (tmp_path / "two").mkdir()
    script = Path(__file__).with_name("on_two_processes.py")
    process = start(script, photos, cwd=tmp_path / "two", PYTHONPATH=ROOT / "tests")
    one = results(photos, devices=1)
    finish(process)
    two = json.loads(Path("two/two.json").read_text())
    assert one["own module"][1] == 7
    assert one["two loaders"][1:] == [3, 7]
    assert max(map(abs, one["DeepHashing"][1:])) > 0.01
    for name in one:
        assert two[name] == pytest.approx(one[name], abs=1e-4), name
