import gc
import os
import re

# Before torch is imported: tests run side by side, and some of them fork.
os.environ["OMP_NUM_THREADS"] = "1"

import shutil
from pathlib import Path

import pytest
import shortcuts  # noqa: F401
from support import CLASSES, Commands, crop, save, tiny_backbone, write_photos

from lookalike.export import onnx

# Each of these starts processes, or runs a whole command many times.
SLOW = (
    "tests/experiment/",
    "tests/datasets/",
    "tests/index/",
    "tests/export/",
    "tests/server/",
    "tests/scale/",
    "tests/formats/",
    "tests/test_docs",
    "tests/test_real",
)
# These go first, so that no worker is left alone with one at the end.
LONGEST = re.compile("test_real_photos|test_ray_|test_shapes")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not LONGEST.search(item.nodeid))
    for item in items:
        if not item.nodeid.startswith(SLOW) and not {"lookalike", "real_data"} & {*item.fixturenames}:
            item.add_marker("quick")
    gc.freeze()  # or every full collection would walk through all of torch


@pytest.fixture(scope="session", autouse=True)
def _private_folders(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("LOOKALIKE_CACHE", "WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"):
            patch.setenv(name, str(tmp_path_factory.mktemp(name.lower())))
        patch.setenv("NETRC", os.devnull)
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        for name in ("WANDB_API_KEY", "WANDB_MODE"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def _export_each_network_once():
    import exports

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("torch.onnx.export", exports.export)
        yield


@pytest.fixture(autouse=True)
def _draw_plots_only_where_they_are_looked_at(request, monkeypatch):
    """They take a third of a tiny run."""
    if not re.search("report|test_the_readme|test_real|stays_text", request.node.nodeid):
        monkeypatch.setattr("lookalike.experiment.reports.plots.draw", lambda *_, **__: {"svg": b""})


@pytest.fixture
def tiny_default_backbone(monkeypatch):
    monkeypatch.setattr("lookalike.index.encoding.fitting.create_backbone", tiny_backbone)


@pytest.fixture
def in_float32(monkeypatch):
    """For exact rankings: a query is encoded in float32, and an index in bfloat16 where the processor is fast at it."""
    monkeypatch.setattr("lookalike.nn.encoder._has_bfloat16", lambda _: False)


@pytest.fixture
def without_onnx(monkeypatch):
    """Queries then run on torch. For a test of something else, whose network takes long to export."""

    def refuse(*_):
        raise onnx.NotExportable("this test does without")

    monkeypatch.setattr(onnx.Exporter, "__init__", refuse)


@pytest.fixture
def cold_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOKALIKE_CACHE", str(tmp_path / "cold cache"))


@pytest.fixture
def lookalike(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    return Commands(capfd)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Four class folders of twelve crops of a real photograph each. Shared: do not change."""
    return write_photos(tmp_path_factory.mktemp("photos"), count=12)


@pytest.fixture(scope="session")
def other_photos(tmp_path_factory):
    """As many other crops, for a method to fit on."""
    return write_photos(tmp_path_factory.mktemp("others"), count=12, first=100)


@pytest.fixture(scope="session")
def eight_classes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("eight")
    for name in CLASSES:
        for number in range(8):
            save(crop(name, number), folder / name / f"{number}.jpg")
            save(crop(name, number + 50).convert("L"), folder / f"grey {name}" / f"{number}.jpg")
    return folder


@pytest.fixture
def own_photos(photos, tmp_path):
    return Path(shutil.copytree(photos, tmp_path / "my photos (2024)"))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("LOOKALIKE_TEST_DATA"):
        pytest.skip("LOOKALIKE_TEST_DATA is not set")
    return Path(os.environ["LOOKALIKE_TEST_DATA"])
